"""A fleet as Kubernetes manifests, with a KEDA scaler for each service of agents."""

from collections.abc import Iterator
from dataclasses import dataclass

from reach.deploy import services
from reach.deploy.services import APPLY, FLOWER, GATEWAY, Deployment, Pool, Server, Service
from reach_routing.common.payload import Object
from reach_tasks.ledger import keys

SECRET = "reach"
_USER = 10001  # as in deploy/Dockerfile
_MOST_WORKERS = 10
_CONFINED = {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}


@dataclass(frozen=True)
class Manifests:
    deployment: Deployment
    namespace: str
    image: str
    agents_image: str

    def __iter__(self) -> Iterator[Object]:
        """The gateway and the control pool have no scaler, so some process always sweeps."""
        public_url = f"http://{self._host(GATEWAY.name)}:{GATEWAY.port}"
        yield self._object("v1", "ConfigMap", "defaults", data={"REACH_PUBLIC_URL": public_url})
        if self.deployment.has_files_volume:
            claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "50Gi"}}}
            yield self._object("v1", "PersistentVolumeClaim", "files", spec=claim)
        yield from self._redis()
        yield from self._postgres() if self.deployment.has_postgres else ()
        yield from self._apply()
        yield from self._server(GATEWAY, replicas=2)
        budget = {"maxUnavailable": 1, "selector": {"matchLabels": _labels(GATEWAY.name)}}
        yield self._object("policy/v1", "PodDisruptionBudget", GATEWAY.name, spec=budget)
        yield from self._server(FLOWER, replicas=1)
        yield self._pool(self.deployment.control, replicas=1)
        password = {"parameter": "password", "name": SECRET, "key": "REDIS_PASSWORD"}
        yield self._object("keda.sh/v1alpha1", "TriggerAuthentication", "redis", spec={"secretTargetRef": [password]})
        for pool in self.deployment.pools:
            yield self._pool(pool)
            yield self._scaler(pool)

    def _redis(self) -> Iterator[Object]:
        container = {
            "name": "redis",
            "image": services.REDIS_IMAGE,
            "command": services.REDIS,
            "env": [_secret("REDIS_PASSWORD"), {"name": "REDIS_MAXMEMORY", "value": services.REDIS_MAXMEMORY}],
            "ports": [{"name": "main", "containerPort": 6379}],
            "readinessProbe": {"exec": {"command": services.REDIS_PROBE}, "periodSeconds": 5, "timeoutSeconds": 5},
            "livenessProbe": {"tcpSocket": {"port": "main"}, "periodSeconds": 20},  # open while it loads its AOF
            # Accepted tasks finish past maxmemory, and an AOF rewrite forks.
            "resources": {"requests": {"cpu": "250m", "memory": "2Gi"}},
            "securityContext": _CONFINED,
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        }
        yield from self._store("redis", _template("redis", container, services.REDIS_USER, 60), "10Gi", 6379)

    def _postgres(self) -> Iterator[Object]:
        scratch = {"run": "/var/run/postgresql", "tmp": "/tmp"}
        mounts = {"data": services.POSTGRES_DATA} | scratch
        given = [{"name": name, "value": value} for name, value in services.POSTGRES_ENV.items()]
        container = {
            "name": "postgres",
            "image": services.POSTGRES_IMAGE,
            "command": services.POSTGRES,
            "env": [_secret("POSTGRES_PASSWORD"), *given],
            "ports": [{"name": "main", "containerPort": 5432}],
            "readinessProbe": {"exec": {"command": services.POSTGRES_PROBE}, "periodSeconds": 5, "timeoutSeconds": 5},
            "resources": {"requests": {"cpu": "250m", "memory": "512Mi"}},
            "securityContext": _CONFINED,
            "volumeMounts": [{"name": name, "mountPath": path} for name, path in mounts.items()],
        }
        pod = _template("postgres", container, services.POSTGRES_USER, 60)
        pod["spec"]["volumes"] = [{"name": name, "emptyDir": {}} for name in scratch]
        yield from self._store("postgres", pod, "50Gi", 5432)

    def _store(self, name: str, pod: Object, size: str, port: int) -> Iterator[Object]:
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
        spec = {
            "serviceName": _name(name),
            "replicas": 1,
            "selector": {"matchLabels": _labels(name)},
            "template": pod,
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
        }
        yield self._object("apps/v1", "StatefulSet", name, spec=spec)
        yield self._address(name, port)

    def _apply(self) -> Iterator[Object]:
        """A Job cannot be changed, so each fleet and image has its own. It retries until Python agents are there."""
        text, (folder, _, file) = self.deployment.fleet_text, services.FLEET_PATH.rpartition("/")
        yield self._object("v1", "ConfigMap", "fleet", data={file: text})
        pod = self._pod(APPLY, self.image)
        pod["spec"]["restartPolicy"] = "OnFailure"
        pod["spec"]["volumes"].append({"name": "fleet", "configMap": {"name": _name("fleet")}})
        pod["spec"]["containers"][0]["volumeMounts"].append({"name": "fleet", "mountPath": folder})
        spec = {"backoffLimit": 20, "ttlSecondsAfterFinished": 60, "template": pod}
        yield self._object("batch/v1", "Job", f"{APPLY.name}-{services.digest(self.image + text)}", spec=spec)

    def _server(self, server: Server, replicas: int) -> Iterator[Object]:
        def get(path: str) -> Object:
            return {"httpGet": {"path": path, "port": "main"}, "timeoutSeconds": 5}

        pod = self._pod(
            server,
            self.image,
            ports=[{"name": "main", "containerPort": server.port}],
            startupProbe=get(server.alive_path) | {"periodSeconds": 2, "failureThreshold": 60},
            readinessProbe=get(server.ready_path) | {"periodSeconds": 5},
            livenessProbe=get(server.alive_path) | {"periodSeconds": 20},
            lifecycle={"preStop": {"exec": {"command": ["sleep", "5"]}}},  # until the Service has dropped it
        )
        yield self._deployment(server, pod, replicas)
        yield self._address(server.name, server.port)

    def _pool(self, pool: Pool, replicas: int | None = None) -> Object:
        """A pool's Deployment. Its liveness probe passes while Redis is down, since a restart would lose results."""

        def run(*more: str) -> Object:
            return {"exec": {"command": [*pool.probe, *more]}, "timeoutSeconds": 20}

        pod = self._pod(
            pool,
            self.agents_image if pool.is_python else self.image,
            startupProbe=run() | {"periodSeconds": 5, "failureThreshold": 120},
            livenessProbe=run("--or-redis-is-away") | {"periodSeconds": 60},
        )
        pod["metadata"]["annotations"] = {"reach/agent": ",".join(pool.agent_ids)}
        return self._deployment(pool, pod, replicas)

    def _scaler(self, pool: Pool) -> Object:
        """One worker for each `concurrency` steps, queued or running. Slots are per agent, so the busiest decides.

        The ledger's sorted set has an entry for every step in any of the queue's priority lists. KEDA reads its size,
        and that of a hash, as it would a list's. Steps held by a limit are left out: no worker could start them.
        """
        is_shared = len(pool.agent_ids) > 1
        suffixes = {agent_id: f"_{place}" if is_shared else "" for place, agent_id in enumerate(pool.agent_ids)}
        loads = ", ".join(f"queued{suffix} + running{suffix}" for suffix in suffixes.values())
        formula = f"max({loads})" if is_shared else loads
        triggers = [
            {
                "type": "redis",
                "name": name + suffix,
                "metadata": {"address": f"{self._host('redis')}:6379", "listName": key + agent_id},
                "authenticationRef": {"name": _name("redis")},
            }
            for agent_id, suffix in suffixes.items()
            for name, key in (("queued", keys.QUEUED), ("running", keys.RUNNING))
        ]
        spec = {
            "scaleTargetRef": {"name": _name(pool.name)},
            # Routing passes over an agent with no worker if it has any other, so at zero its queue would stay empty.
            "minReplicaCount": 1,
            "maxReplicaCount": _MOST_WORKERS,
            "advanced": {"scalingModifiers": {"formula": formula, "target": str(pool.concurrency)}},
            "triggers": triggers,
        }
        return self._object("keda.sh/v1alpha1", "ScaledObject", pool.name, spec=spec)

    def _pod(self, service: Service, image: str, **more: object) -> Object:
        url = {"name": "REACH_REDIS_URL", "value": f"redis://:$(REDIS_PASSWORD)@{self._host('redis')}:6379/0"}
        container: Object = {
            "name": "reach",
            "image": image,
            "command": [word.replace("$", "$$") for word in service.command],
            "envFrom": [
                {"configMapRef": {"name": _name("defaults")}},
                *({"secretRef": {"name": _name(each), "optional": True}} for each in ("settings", service.name)),
            ],
            "env": [_secret("REDIS_PASSWORD"), url, *map(_secret, service.secrets)],
            **more,
            "resources": {"requests": {"cpu": "100m", "memory": "192Mi"}},
            "securityContext": _CONFINED,
            "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
        }
        pod = _template(service.name, container, _USER, service.grace_s)
        pod["spec"]["volumes"] = [{"name": "tmp", "emptyDir": {}}]
        if self.deployment.has_postgres and service not in (APPLY, FLOWER):
            archive = services.archive_url("$(POSTGRES_PASSWORD)", self._host("postgres"))
            container["env"] += [_secret("POSTGRES_PASSWORD"), {"name": "REACH_ARCHIVE_URL", "value": archive}]
        if self.deployment.files_url and service not in (APPLY, FLOWER):
            self._give_files(pod["spec"])
        return pod

    def _give_files(self, spec: Object) -> None:
        [container] = spec["containers"]
        container["env"].append({"name": "REACH_FILES_URL", "value": self.deployment.files_url})
        if self.deployment.has_files_volume:
            container["volumeMounts"].append({"name": "files", "mountPath": services.FILES_PATH})
            spec["volumes"].append({"name": "files", "persistentVolumeClaim": {"claimName": _name("files")}})
            spec["securityContext"]["fsGroupChangePolicy"] = "OnRootMismatch"  # or each start visits every file

    def _deployment(self, service: Service, pod: Object, replicas: int | None) -> Object:
        spec = {
            **({"replicas": replicas} if replicas else {}),  # else its scaler's, which an apply must not undo
            "selector": {"matchLabels": _labels(service.name)},
            "strategy": {"rollingUpdate": {"maxUnavailable": 0}},
            "template": pod,
        }
        return self._object("apps/v1", "Deployment", service.name, spec=spec)

    def _address(self, name: str, port: int) -> Object:
        ports = [{"name": "main", "port": port, "targetPort": "main"}]
        return self._object("v1", "Service", name, spec={"selector": _labels(name), "ports": ports})

    def _host(self, name: str) -> str:
        return f"{_name(name)}.{self.namespace}.svc"

    def _object(self, api: str, kind: str, name: str, **body: object) -> Object:
        metadata = {"name": _name(name), "namespace": self.namespace, "labels": _labels(name)}
        return {"apiVersion": api, "kind": kind, "metadata": metadata, **body}


def _template(name: str, container: Object, user: int, grace_s: int) -> Object:
    ids = dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), user)
    return {
        "metadata": {"labels": _labels(name)},
        "spec": {
            "terminationGracePeriodSeconds": grace_s,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,  # their variables would start with REACH_
            "securityContext": {"runAsNonRoot": True, **ids, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [container],
        },
    }


def _name(name: str) -> str:
    return f"reach-{name}"


def _labels(name: str) -> dict[str, str]:
    return {"app.kubernetes.io/name": "reach", "app.kubernetes.io/component": name}


def _secret(name: str) -> Object:
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": SECRET, "key": name}}}
