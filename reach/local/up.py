"""`reach up`: the whole stack on this machine, with its state in `.reach/`."""

import os
import secrets
import shlex
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlsplit

from dotenv import dotenv_values
from filelock import FileLock, Timeout

from reach.local import initial_fleet, pools, redis_server
from reach.local.listening import claim_port, free_port, is_open
from reach.local.reloading import Reloader
from reach.local.supervisor import Command, Supervisor, reach
from reach.terminal import say
from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_routing.model.cards import CONTROL, Card
from reach_tasks.fleet import tokens
from reach_tasks.ledger import location, open_ledger
from reach_tasks.settings import FLOWER_USER, LOCAL_ENV, LOCAL_STATE, Settings, settings

_STARTUP_POLLS = 60
_USUAL_FILE = Path("reach.yaml")


@dataclass
class Options:
    concurrency: int | None
    #: With none, the last run's, or the usual one, or any that is free.
    port: int | None
    flower_port: int | None
    reload: bool


def run(targets: list[str], file: Path | None, options: Options) -> None:
    file = file or next(filter(Path.exists, [_USUAL_FILE]), None)
    tokens.check_admin_token()
    with initial_fleet.read(file):  # find a mistake before anything starts
        classes = pools.cards_of(targets)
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
            _run(supervisor, classes, file, options)
        finally:
            say("Stopping; running attempts finish first. Ctrl-C again does not wait.")
            supervisor.stop(last=["redis"])


def _run(supervisor: Supervisor, classes: dict[str, Card], file: Path | None, options: Options) -> None:
    local, concurrency = _remember_secrets_and_ports(options), options.concurrency
    fixed: dict[str, Command] = {}
    if location.url() == local.get("REACH_REDIS_URL"):
        parts = urlsplit(location.url())
        fixed["redis"] = redis_server.command(LOCAL_STATE / "redis", parts.port or 0, parts.password or "")
        supervisor.keep(fixed)
        redis_server.await_ready(location.url(), lambda: supervisor.is_running("redis"), supervisor.log_of("redis"))
    initial_fleet.store(file, list(classes.values()))
    ports = {"gateway": int(local["GATEWAY_PORT"]), "flower": int(local["FLOWER_PORT"])}
    fixed |= {name: reach(name, "--port", port) for name, port in ports.items()}
    reloader = Reloader(supervisor, classes, file or _USUAL_FILE) if options.reload else None

    say("Starting…")
    rounds_left = _STARTUP_POLLS
    while True:
        wanted = pools.remote_pools(concurrency) | pools.python_pools(classes, concurrency) | fixed
        supervisor.keep(wanted)
        if rounds_left:
            waiting = _pools_without_worker({card.agent_id for card in classes.values()})
            waiting += [name for name, port in ports.items() if not is_open(port)]
            rounds_left = rounds_left - 1 if waiting else 0
            if not rounds_left:
                _announce(ports, local, waiting)
        if reloader:
            reloader.follow()
            classes = reloader.classes
        if supervisor.stopping.wait(pools.FOLLOW_S):
            return


def _pools_without_worker(served_here: set[str]) -> list[str]:
    try:
        cards = open_ledger().fleet.fresh().cards.values()
        agent_ids = [card.agent_id for card in cards if card.is_remote or card.agent_id in served_here]
        missing = [each for each in {*agent_ids, CONTROL.agent_id} if not open_ledger().agents.workers(each)]
    except StoreUnavailable:  # it is being restarted
        return ["redis"]
    return [f"pool {agent_id}" for agent_id in sorted(missing)]


def _remember_secrets_and_ports(options: Options) -> dict[str, str]:
    """Writes `.reach/env`. It keeps the last run's values, except a port that something else has taken."""
    old = {name: value for name, value in dotenv_values(LOCAL_ENV).items() if value}
    local = {
        name: old.get(name) or secrets.token_urlsafe(24) for name in ("REACH_ADMIN_TOKEN", "REACH_FLOWER_PASSWORD")
    }
    ports = [
        ("GATEWAY_PORT", "--port", options.port, 8787),
        ("FLOWER_PORT", "--flower-port", options.flower_port, 5555),
    ]
    for name, option, asked, default in sorted(ports, key=lambda each: not each[2]):  # one that is asked for goes first
        local[name] = str(port := claim_port(asked or int(old.get(name, default))))
        if asked and port != asked:
            raise ReachError("port_unavailable", f"cannot listen on port {asked}; choose another with {option}")
    local["REACH_PUBLIC_URL"] = f"http://127.0.0.1:{local['GATEWAY_PORT']}"
    local["REACH_FLOWER_URL"] = f"http://127.0.0.1:{local['FLOWER_PORT']}"
    local["REACH_FILES_URL"] = str(LOCAL_STATE.resolve() / "files")
    given, remembered = Settings(_env_file=".env").redis_url, old.get("REACH_REDIS_URL", "")
    if given is None or given.get_secret_value() == remembered:  # as in a shell that has sourced this very file
        before = urlsplit(remembered)
        port = claim_port(before.port) if before.port else free_port()
        local["REACH_REDIS_URL"] = redis_server.url(port, before.password or secrets.token_hex(16))
        # Only for a Redis of its own: other machines that share one could not read this file.
        local["REACH_ARCHIVE_URL"] = f"sqlite:///{quote(str(LOCAL_STATE.resolve() / 'archive.db'))}"
    with os.fdopen(os.open(LOCAL_ENV, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        file.writelines(f"{name}={_quoted(value)}\n" for name, value in local.items())
    settings.cache_clear()
    return local


def _quoted(value: str) -> str:
    """So that a shell and dotenv read the same."""
    return value if value == shlex.quote(value) else '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _announce(ports: dict[str, int], local: dict[str, str], waiting: list[str]) -> None:
    is_found = "REACH_REDIS_URL" in local or dotenv_values(".env").get("REACH_REDIS_URL") == location.url()
    finding = "in this folder find it by themselves" if is_found else "need the same REACH_REDIS_URL"
    secrets_in_use = {"REACH_ADMIN_TOKEN": settings().admin_token, "REACH_FLOWER_PASSWORD": settings().flower_password}
    own = [name for name, secret in secrets_in_use.items() if secret and secret.get_secret_value() != local[name]]
    agents = ", ".join(open_ledger().fleet.catalog().cards) or "none yet; `reach apply` adds them while this runs"
    say(f"Reach is up. Commands and producers {finding}.", "bold green")
    say(f"  Agents   {agents}")
    say(f"  Console  http://127.0.0.1:{ports['gateway']}  (sign in with REACH_ADMIN_TOKEN)")
    say(f"  Gateway  http://127.0.0.1:{ports['gateway']}/v1  (the same token, as a Bearer)")
    say(f"  Flower   http://127.0.0.1:{ports['flower']}  (user {FLOWER_USER}; REACH_FLOWER_PASSWORD)")
    say(f"  Redis    {location.address()}")
    say(f"  Secrets  {LOCAL_ENV}" + (f", except for the {' and '.join(own)} that you have set" if own else ""))
    say(f"  Logs     {LOCAL_STATE / 'logs'}")
    say("Ctrl-C stops it; its tasks are kept for the next start.", "dim")
    if waiting:
        say(f"Not started yet: {', '.join(waiting)}; see the logs.", "yellow")
