"""A fleet as a Compose file."""

from typing import Any

from reach.deploy import services
from reach.deploy.services import APPLY, FLOWER, GATEWAY, Deployment, Pool, Server, Service
from reach_routing.common.payload import Object

_HEALTHY = {"condition": "service_healthy"}
_CONFINED = {"restart": "unless-stopped", "cap_drop": ["ALL"], "security_opt": ["no-new-privileges:true"]}


def document(deployment: Deployment, name: str, image: str, context: str, dockerfile: str) -> Object:
    """`context` is the folder of the Python agents' code, as seen from this file, and `dockerfile` is within it."""
    stock = {"image": _literal(image)}
    built = {"build": _literal({"context": context, "dockerfile": dockerfile, "args": {"REACH_IMAGE": image}})}
    # The file may route to a Python agent, which registers itself; a remote agent's pool needs the file stored.
    registered = {pool.name: _HEALTHY for pool in deployment.pools if pool.is_python}
    applied = {APPLY.name: {"condition": "service_completed_successfully"}}
    found = {
        "redis": _redis(),
        APPLY.name: _apply(deployment, stock, registered),
        GATEWAY.name: _server(GATEWAY, stock, applied, "${REACH_BIND:-127.0.0.1}"),
        FLOWER.name: _server(FLOWER, stock, {}, "127.0.0.1"),
        deployment.control.name: _pool(deployment.control, stock, applied),
        **{
            pool.name: _pool(pool, built, {}) if pool.is_python else _pool(pool, stock, applied)
            for pool in deployment.pools
        },
    }
    found[GATEWAY.name]["environment"]["REACH_FLOWER_URL"] = f"${{REACH_FLOWER_URL:-http://127.0.0.1:{FLOWER.port}}}"
    for each in (GATEWAY, deployment.control, *deployment.pools) if deployment.files_url else ():
        found[each.name]["environment"]["REACH_FILES_URL"] = _literal(deployment.files_url)
        if deployment.has_files_volume:
            found[each.name]["volumes"] = [f"files:{services.FILES_PATH}"]
    volumes: Object = {"redis": {}} | ({"files": {}} if deployment.has_files_volume else {})
    if deployment.has_postgres:  # nothing waits for it, since work goes on while the archive is away
        url = services.archive_url(_required("POSTGRES_PASSWORD"), "postgres")
        for each in (GATEWAY, deployment.control, *deployment.pools):
            found[each.name]["environment"]["REACH_ARCHIVE_URL"] = url
        found["postgres"], volumes["postgres"] = _postgres(), {}
    return {
        "name": name,
        "services": found,
        "volumes": volumes,
        "configs": {"fleet": {"content": _literal(deployment.fleet_text)}},
    }


def _redis() -> Object:
    return {
        "image": services.REDIS_IMAGE,
        "user": f"{services.REDIS_USER}:{services.REDIS_USER}",
        "command": _literal(services.REDIS),
        "environment": {
            "REDIS_PASSWORD": _required("REDIS_PASSWORD"),
            "REDIS_MAXMEMORY": f"${{REDIS_MAXMEMORY:-{services.REDIS_MAXMEMORY}}}",
        },
        "volumes": ["redis:/data"],
        "healthcheck": _healthcheck(services.REDIS_PROBE),
        "stop_grace_period": "60s",
        **_CONFINED,
    }


def _postgres() -> Object:
    return {
        "image": services.POSTGRES_IMAGE,
        "user": f"{services.POSTGRES_USER}:{services.POSTGRES_USER}",
        "command": services.POSTGRES,
        "environment": services.POSTGRES_ENV | {"POSTGRES_PASSWORD": _required("POSTGRES_PASSWORD")},
        "volumes": [f"postgres:{services.POSTGRES_DATA}"],
        "healthcheck": _healthcheck(services.POSTGRES_PROBE),
        "stop_grace_period": "60s",
        **_CONFINED,
    }


def _service(service: Service, source: Object, after: Object) -> Object:
    return {
        **source,
        "command": _literal(service.command),
        "env_file": [{"path": f"{name}.env", "required": False} for name in ("settings", service.name)],
        "environment": {
            "REACH_REDIS_URL": f"redis://:{_required('REDIS_PASSWORD')}@redis:6379/0",
            "REACH_PUBLIC_URL": f"${{REACH_PUBLIC_URL:-http://{GATEWAY.name}:{GATEWAY.port}}}",
            **{name: _required(name) for name in service.secrets},
        },
        "depends_on": {"redis": _HEALTHY, **after},
        "extra_hosts": ["host.docker.internal:host-gateway"],
        "init": True,
        "stop_grace_period": f"{service.grace_s}s",
        **_CONFINED,
    }


def _apply(deployment: Deployment, source: Object, after: Object) -> Object:
    return _service(APPLY, source, after) | {
        "restart": "no",
        "configs": [{"source": "fleet", "target": services.FLEET_PATH}],
        "labels": {"reach.fleet": services.digest(deployment.fleet_text)},  # a new fleet needs a new container
    }


def _server(server: Server, source: Object, after: Object, address: str) -> Object:
    ask = f"c = HTTPConnection('127.0.0.1', {server.port}); c.request('GET', '{server.ready_path}')"
    probe = f"from http.client import HTTPConnection; {ask}; exit(c.getresponse().status != 200)"
    return _service(server, source, after) | {
        "ports": [f"{address}:{server.port}:{server.port}"],
        "healthcheck": _healthcheck(["python", "-c", probe]),
    }


def _pool(pool: Pool, source: Object, after: Object) -> Object:
    return _service(pool, source, after) | {"healthcheck": _healthcheck(pool.probe)}


def _healthcheck(command: list[str]) -> Object:
    times = {"interval": "30s", "timeout": "20s", "start_period": "10m", "start_interval": "3s"}
    return {"test": ["CMD", *_literal(command)], **times}


def _required(name: str) -> str:
    return f"${{{name}:?set it in .env}}"


def _literal(value: Any) -> Any:
    """Escapes each `$`, which Compose would take for a variable."""
    if isinstance(value, dict):
        return {key: _literal(each) for key, each in value.items()}
    return [*map(_literal, value)] if isinstance(value, list) else value.replace("$", "$$")
