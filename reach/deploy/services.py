"""Which processes a fleet needs, whatever runs them."""

import hashlib
import math
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from reach.local.pools import cards_of
from reach_routing.common.errors import Mistake, ReachError, suggest
from reach_routing.fleet import changes
from reach_routing.fleet.writing import as_yaml
from reach_routing.model.cards import CONTROL, Card
from reach_routing.model.fleet import Fleet
from reach_tasks.fleet.changing import FleetFile
from reach_tasks.fleet.survey import Survey
from reach_tasks.protocols.python import default_slots
from reach_tasks.settings import settings
from reach_tasks.worker.pools import DEFAULT_SLOTS

REDIS_IMAGE, REDIS_USER, REDIS_MAXMEMORY = "redis:7.4", 999, "1gb"
#: Through a shell, so that the password is in no manifest and an empty one stops it.
REDIS = [
    "sh",
    "-c",
    "exec redis-server --port 6379 --dir /data --appendonly yes --appendfsync always --save ''"
    ' --maxmemory "$REDIS_MAXMEMORY" --maxmemory-policy noeviction --requirepass "${REDIS_PASSWORD:?}"',
]
REDIS_PROBE = ["sh", "-c", 'REDISCLI_AUTH="$REDIS_PASSWORD" redis-cli -p 6379 ping | grep -q PONG']
POSTGRES_IMAGE, POSTGRES_USER, POSTGRES_DATA = "postgres:17", 999, "/var/lib/postgresql/data"
#: The image's own entry point makes the database on the first start.
POSTGRES = ["docker-entrypoint.sh", "postgres"]
POSTGRES_ENV = {"POSTGRES_USER": "reach", "PGDATA": f"{POSTGRES_DATA}/reach"}
POSTGRES_PROBE = ["pg_isready", "-h", "127.0.0.1", "-p", "5432", "-U", "reach"]
#: Where the shared volume for files is mounted.
FILES_PATH = "/files"
FLEET_PATH = "/etc/reach/reach.yaml"
#: Beyond an attempt's timeout: a worker that is leaving waits up to 20 s for Redis to take its last result.
_SPARE_S = 30
#: Leaves room for what Kubernetes and KEDA add to a name, within a DNS label's 63.
_LONGEST_LABEL = 40


@dataclass(frozen=True)
class Service:
    name: str
    command: list[str]
    #: Variables that this service alone is given.
    secrets: tuple[str, ...] = ()
    #: How long it may take to stop.
    grace_s: int = _SPARE_S


@dataclass(frozen=True, kw_only=True)
class Server(Service):
    port: int
    alive_path: str
    ready_path: str


@dataclass(frozen=True, kw_only=True)
class Pool(Service):
    agent_ids: tuple[str, ...]
    #: For each of its agents.
    concurrency: int | None = None
    #: It runs the user's code, and registers its own card.
    is_python: bool = False

    @property
    def probe(self) -> list[str]:
        return ["reach", "deploy", "probe", *self.agent_ids]


def _server(name: str, port: int, secret: str, alive_path: str, ready_path: str) -> Server:
    command = ["reach", name, "--host", "0.0.0.0", "--port", str(port)]
    return Server(name, command, (secret,), port=port, alive_path=alive_path, ready_path=ready_path)


APPLY = Service("apply", ["reach", "apply", "--at-start", "--file", FLEET_PATH])
GATEWAY = _server("gateway", 8787, "REACH_ADMIN_TOKEN", "/healthz", "/readyz")
FLOWER = _server("flower", 5555, "REACH_FLOWER_PASSWORD", "/healthcheck", "/healthcheck")


@dataclass(frozen=True)
class Deployment:
    #: The fleet file that `APPLY` stores.
    fleet_text: str
    control: Pool
    pools: list[Pool]
    warnings: list[str]
    #: A bucket, `FILES_PATH`, or None for no files.
    files_url: str | None = FILES_PATH
    #: It has a PostgreSQL of its own, for the archive.
    has_postgres: bool = True

    @classmethod
    def of(
        cls, file: FleetFile, targets: list[str], concurrency: int | None, shared: list[tuple[str, str]]
    ) -> "Deployment":
        """Checks the fleet as an empty Redis would: the Python agents first, and then the file.

        `shared` pairs the name of a service with a pattern for the remote agents that it is to serve.
        """
        if file.revision is not None:
            raise Mistake(
                ("revision",), "remove this line: a deployment applies the file to whatever revision it finds"
            )
        given, (own, classes) = file.sections(), _with_classes(targets)
        try:
            fleet = changes.apply(own, given, settings())
        except Mistake as mistake:
            given = _with_listings(given, own, mistake)
            fleet = changes.apply(own, given, settings())
        _check_secret_names(given)
        pools = [
            _pool(card, fleet, classes.get(card.agent_id), concurrency)
            for card in fleet.agents
            if card.is_remote or card.agent_id in classes
        ]
        # Planning may ask the model twice.
        control_s = _longest_attempt_s(CONTROL, fleet) + math.ceil(2 * settings().llm_timeout_ms / 1000) + _SPARE_S
        control = Pool("control", ["reach", "worker", "--control"], grace_s=control_s, agent_ids=(CONTROL.agent_id,))
        warnings = [text for card in fleet.agents if card.agent_id not in classes and (text := _warning(card))]
        return cls(as_yaml(given.written()) or "{}\n", control, _sharing(pools, shared), warnings)

    @property
    def secrets(self) -> list[str]:
        named = (name for service in (GATEWAY, FLOWER, *self.pools) for name in service.secrets)
        return list(dict.fromkeys(["REDIS_PASSWORD", *["POSTGRES_PASSWORD"] * self.has_postgres, *named]))

    @property
    def has_files_volume(self) -> bool:
        return self.files_url == FILES_PATH

    @property
    def has_python(self) -> bool:
        return any(pool.is_python for pool in self.pools)


def archive_url(password: str, host: str) -> str:
    return f"postgresql://reach:{password}@{host}:5432/reach"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def label(name: str) -> str:
    """A DNS label. A name that is not one already gets a digest, so that `a_b`, `A-b` and `天气` stay apart."""
    plain = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
    if plain == name and len(name) <= _LONGEST_LABEL:
        return name
    return f"{plain[: _LONGEST_LABEL - 9].strip('-')}-{digest(name)}".lstrip("-")


def _with_classes(targets: list[str]) -> tuple[Fleet, dict[str, str]]:
    for target in targets:
        if target.startswith(("/", "-")) or ".." in target.split("/"):
            raise ReachError("invalid_agent", f"{target} should be within this folder, which is what its image holds")
    cards = cards_of(targets)
    return changes.with_classes(Fleet(), cards.values()), {card.agent_id: target for target, card in cards.items()}


def _with_listings(given: Fleet, own: Fleet, mistake: Mistake) -> Fleet:
    """What MCP and A2A servers offer goes into the file, since `APPLY` has none of the secrets to ask them with.

    They are asked only for a file that is wrong without that: most can be reached only from within the deployment.
    """
    try:
        return Survey(given.agents).complete(given, own)
    except Mistake as silence:
        advice = "If that agent offers it, name it under the card's `capabilities`"
        raise Mistake(mistake.path, f"{mistake.cause}. {silence.cause}. {advice}") from None


def _check_secret_names(given: Fleet) -> None:
    for index, card in enumerate(given.agents):
        for name, header in card.headers.items():
            if header.env and not header.env.isascii():
                raise Mistake(("agents", index, "headers", name), "a container's variable needs an ASCII name")


def _pool(card: Card, fleet: Fleet, target: str | None, concurrency: int | None) -> Pool:
    if target and card.protocol != "python":
        raise ReachError("invalid_agent", f"{card.agent_id} is both {target} and a remote agent in the file")
    concurrency = concurrency or (default_slots(card) if target else DEFAULT_SLOTS)
    return Pool(
        f"agent-{label(card.agent_id)}",
        ["reach", "worker", *([target] if target else ["--agent", card.agent_id]), "--concurrency", str(concurrency)],
        tuple(sorted({header.env for header in card.headers.values() if header.env})),
        _longest_attempt_s(card, fleet) + _SPARE_S,
        agent_ids=(card.agent_id,),
        concurrency=concurrency,
        is_python=bool(target),
    )


def _sharing(pools: list[Pool], shared: list[tuple[str, str]]) -> list[Pool]:
    """Merges pools as `--share` says. An agent goes to the first service that matches it."""
    remote = {pool.agent_ids[0]: pool for pool in pools if not pool.is_python}
    homes: dict[str, str] = {}
    for name, pattern in shared:
        if not (matched := [agent_id for agent_id in remote if fnmatchcase(agent_id, pattern)]):
            cause = f"--share {name}: no remote agent in the file matches {pattern!r}{suggest(pattern, remote)}"
            raise ReachError("agent_not_found", cause)
        homes = dict.fromkeys(matched, name) | homes
    members: dict[str, list[Pool]] = {}
    for agent_id in sorted(homes):
        members.setdefault(homes[agent_id], []).append(remote[agent_id])
    return [pool for pool in pools if pool.agent_ids[0] not in homes] + [_merged(*each) for each in members.items()]


def _merged(name: str, pools: list[Pool]) -> Pool:
    agent_ids, concurrency = tuple(pool.agent_ids[0] for pool in pools), pools[0].concurrency
    named = (word for agent_id in agent_ids for word in ("--agent", agent_id))
    return Pool(
        f"agents-{label(name)}",
        ["reach", "worker", *named, "--concurrency", str(concurrency)],
        tuple(sorted({secret for pool in pools for secret in pool.secrets})),
        max(pool.grace_s for pool in pools),
        agent_ids=agent_ids,
        concurrency=concurrency,
    )


def _longest_attempt_s(card: Card, fleet: Fleet) -> int:
    """A rollout or an `on_fail` rule can bring an agent under a route that does not name it."""
    offered = {capability.name for capability in card.capabilities}
    routes = [
        route
        for route in fleet.routes
        if card.agent_id in route.agents or fleet.aliases.get(route.capability, route.capability) in offered
    ]
    timeouts = [card.timeout_ms, *(each.timeout_ms or 0 for each in card.capabilities)]
    return math.ceil(max(*timeouts, *(route.timeout_ms or 0 for route in routes), 0) / 1000)


def _warning(card: Card) -> str | None:
    if card.stdio:
        return f"{card.agent_id} is a stdio MCP server and has no pool; run `reach worker {card.worker_arguments}`."
    if not card.is_remote:
        return f"{card.agent_id} is a Python agent and has no pool; name its module:AgentClass on the command line."
    if re.fullmatch(r"localhost|127(\.\d+){3}|::1|0\.0\.0\.0", urlsplit(card.endpoint or "").hostname or ""):
        return f"{card.agent_id} is at {card.endpoint}, which in a container is the container itself."
    return None
