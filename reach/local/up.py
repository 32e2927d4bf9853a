"""`reach up`: the whole stack on this machine, with its state in `.reach/`."""

import os
import secrets
from pathlib import Path
from urllib.parse import urlsplit

from dotenv import dotenv_values
from filelock import FileLock, Timeout

from reach.cli.fleet import show_caveats
from reach.cli.output import say
from reach.files import reading
from reach.local import pools, redis_server
from reach.local.flower import USER
from reach.local.listening import claim_port, free_port, is_open
from reach.local.supervisor import Command, Supervisor, reach
from reach_routing.errors import ReachError, StoreUnavailable
from reach_tasks.agents.toolbox import load
from reach_tasks.operating import changing, overview
from reach_tasks.settings import LOCAL_ENV, LOCAL_STATE, Settings, settings
from reach_tasks.storage import location, registry

_PATIENCE_ROUNDS = 60


def run(targets: list[str], file: Path | None, concurrency: int | None) -> None:
    settings()  # a bad setting stops it here
    file = file or next(filter(Path.exists, [Path("reach.yaml")]), None)
    if file:  # find a mistake before anything starts
        with reading(file) as data:
            changing.FleetFile.read(data)
    for target in targets:
        load(target)
    logs = LOCAL_STATE / "logs"
    logs.mkdir(parents=True, exist_ok=True)
    LOCAL_STATE.chmod(0o700)
    (LOCAL_STATE / ".gitignore").write_text("*\n")
    try:
        lock = FileLock(LOCAL_STATE / "lock").acquire(timeout=0)
    except Timeout:
        raise ReachError("already_running", "`reach up` is already running in this folder") from None
    supervisor = Supervisor(lambda text: say(text, "yellow"), logs)
    supervisor.catch_signals()
    with lock:
        try:
            _run(supervisor, targets, file, concurrency)
        finally:
            say("Stopping; running attempts finish first. Ctrl-C again does not wait.")
            supervisor.stop(last=["redis"])


def _run(supervisor: Supervisor, targets: list[str], file: Path | None, concurrency: int | None) -> None:
    local = _remember_secrets_and_ports()
    fixed: dict[str, Command] = {}
    if location.url() == local.get("REACH_REDIS_URL"):
        parts = urlsplit(location.url())
        fixed["redis"] = redis_server.command(LOCAL_STATE / "redis", parts.port or 0, parts.password or "")
        supervisor.keep(fixed)
        redis_server.await_ready(location.url(), lambda: supervisor.is_running("redis"), supervisor.log_of("redis"))
    served = [pools.register_class(target).agent_id for target in targets]
    if file:
        with reading(file) as data:
            report = changing.apply(changing.FleetFile.read(data), registry.local_author())
        show_caveats(report)
    ports = {"gateway": int(local["GATEWAY_PORT"]), "flower": int(local["FLOWER_PORT"])}
    fixed |= {name: reach(name, "--port", port) for name, port in ports.items()}
    fixed |= {
        f"pool {agent_id}": pools.worker_command(target, concurrency=concurrency)
        for agent_id, target in zip(served, targets, strict=True)
    }

    say("Starting…")
    rounds_left = _PATIENCE_ROUNDS
    while True:
        wanted = pools.remote_pools(concurrency) | fixed
        supervisor.keep(wanted)
        if rounds_left:
            waiting = [agent_id for agent_id in _without_a_worker() if f"pool {agent_id}" in wanted]
            rounds_left = rounds_left - 1 if waiting or not all(map(is_open, ports.values())) else 0
            if not rounds_left:
                _announce(ports, waiting)
        if supervisor.stopping.wait(pools.FOLLOW_S):
            return


def _without_a_worker() -> list[str]:
    try:
        return [row["agent_id"] for row in overview.agents() if not row["workers"]]
    except StoreUnavailable:  # it is being restarted
        return list(registry.catalog().cards)


def _remember_secrets_and_ports() -> dict[str, str]:
    """Kept from one run to the next, unless something else has taken a port."""
    old = {name: value for name, value in dotenv_values(LOCAL_ENV).items() if value}
    local = {
        name: old.get(name) or secrets.token_urlsafe(24) for name in ("REACH_ADMIN_TOKEN", "REACH_FLOWER_PASSWORD")
    }
    for name, default in (("GATEWAY_PORT", 8787), ("FLOWER_PORT", 5555)):
        local[name] = str(claim_port(int(old.get(name, default))))
    local["REACH_PUBLIC_URL"] = f"http://127.0.0.1:{local['GATEWAY_PORT']}"
    local["REACH_FLOWER_URL"] = f"http://127.0.0.1:{local['FLOWER_PORT']}"
    if Settings(_env_file=".env").redis_url is None:
        before = urlsplit(old.get("REACH_REDIS_URL", ""))
        port = claim_port(before.port) if before.port else free_port()
        local["REACH_REDIS_URL"] = redis_server.url(port, before.password or secrets.token_hex(16))
    with os.fdopen(os.open(LOCAL_ENV, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        file.writelines(f"{name}={value}\n" for name, value in local.items())
    settings.cache_clear()
    return local


def _announce(ports: dict[str, int], waiting: list[str]) -> None:
    agents = ", ".join(registry.catalog().cards) or "none yet; `reach apply` adds them while this runs"
    say("Reach is up. Commands and producers in this folder find it by themselves.", "bold green")
    say(f"  Agents   {agents}")
    say(f"  Console  http://127.0.0.1:{ports['gateway']}  (sign in with REACH_ADMIN_TOKEN)")
    say(f"  Gateway  http://127.0.0.1:{ports['gateway']}/v1  (the same token, as a Bearer)")
    say(f"  Flower   http://127.0.0.1:{ports['flower']}  (user {USER}; REACH_FLOWER_PASSWORD)")
    say(f"  Redis    {location.address()}")
    say(f"  Secrets  {LOCAL_ENV}")
    say(f"  Logs     {LOCAL_STATE / 'logs'}")
    say("Ctrl-C stops it; its tasks are kept for the next start.", "dim")
    if waiting:
        say(f"No worker has started yet for {', '.join(waiting)}; see the logs.", "yellow")
