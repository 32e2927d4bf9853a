"""The forms of `reach worker`."""

from collections.abc import Iterator
from contextlib import contextmanager

from reach.local.supervisor import Command, Supervisor, reach
from reach_routing.common.errors import Mistake, ReachError
from reach_routing.fleet.checks import check_card
from reach_routing.model.cards import Card
from reach_tasks.ledger import keys, open_ledger
from reach_tasks.telemetry.logs import log, start_logging
from reach_tasks.worker.versions import Version

FOLLOW_S = 0.5


def run_pools(
    agent_ids: list[str], concurrency: int | None, version: Version | None = None, *, every_remote: bool = False
) -> None:
    """Runs a worker for these agents' queues or, with none, for the control pool."""
    from reach_tasks.celery_app.app import app

    queues = [keys.queue(agent_id) for agent_id in agent_ids]
    worker = app.Worker(queues=queues, concurrency=concurrency, quiet=True, version=version, every_remote=every_remote)
    worker.start()
    raise SystemExit(worker.exitcode)


@contextmanager
def card_of(target: str) -> Iterator[Card]:
    """A Python agent's card. A `Mistake` raised in the block becomes an error that names the class."""
    from reach_tasks.agents.toolbox import load

    card = load(target).card
    try:
        yield card
    except Mistake as mistake:
        raise ReachError(mistake.code or "invalid_agent", f"{target}: {mistake}") from None


def cards_of(targets: list[str]) -> dict[str, Card]:
    """The checked card of each `module:Class` target."""
    cards, first_named = {}, dict[str, str]()
    for target in targets:
        with card_of(target) as card:
            check_card(card.completed())
        if (first := first_named.setdefault(card.agent_id, target)) != target:
            raise ReachError("invalid_agent", f"{first} and {target} are both named {card.agent_id}")
        cards[target] = card
    return cards


def run_python_agent(target: str, concurrency: int | None) -> None:
    from reach_tasks.agents.toolbox import load
    from reach_tasks.protocols.python import Adapter, Program, default_slots

    with card_of(target) as card:
        toolbox = load(target)
        version = Version(open_ledger(), card, toolbox.digest, toolbox.version)
        version.check()
    slots = concurrency or default_slots(card)
    Adapter.program = Program(target, toolbox.digest, slots, card.attempts_per_process)
    run_pools([card.agent_id], slots, version)


def worker_command(*words: str, concurrency: int | None) -> Command:
    return reach("worker", *words, *(["--concurrency", concurrency] if concurrency else []))


def name_of(card: Card) -> str:
    return f"pool {card.agent_id}"


def python_pools(classes: dict[str, Card], concurrency: int | None) -> dict[str, Command]:
    return {name_of(card): worker_command(target, concurrency=concurrency) for target, card in classes.items()}


def remote_pools(concurrency: int | None) -> dict[str, Command]:
    """One process with the control pool, and a pool for each remote agent."""
    return {"pools": worker_command("--every-remote", concurrency=concurrency)}


def run_every_pool(concurrency: int | None) -> None:
    start_logging()
    open_ledger().fleet.fresh()
    supervisor = Supervisor(log.warning)
    supervisor.catch_signals()
    try:
        while True:
            supervisor.keep(remote_pools(concurrency))
            if supervisor.stopping.wait(FOLLOW_S):
                return
    finally:
        supervisor.stop()
