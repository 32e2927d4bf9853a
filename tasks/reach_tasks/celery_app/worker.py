"""A Celery worker for some agents' queues. `reach worker` and `celery -A reach worker` both start this."""

import os
import socket
import warnings
from typing import Any

from celery import bootsteps
from celery.apps.worker import Worker as CeleryWorker
from celery.exceptions import SecurityWarning
from celery.utils.text import str_to_list

from reach_routing.common.errors import ReachError
from reach_routing.model.cards import Card
from reach_routing.model.catalog import Catalog
from reach_tasks import network
from reach_tasks.celery_app import hooks, user_canvas
from reach_tasks.celery_app.pool import GreenletPool
from reach_tasks.celery_app.run_step import RunStep
from reach_tasks.ledger import keys, open_ledger
from reach_tasks.telemetry.logs import log, start_logging
from reach_tasks.worker.pools import Pools
from reach_tasks.worker.versions import Version


def _card_for(queue: str, catalog: Catalog) -> Card:
    if queue != keys.CONTROL_QUEUE and not queue.startswith(keys.QUEUE):
        raise ReachError(
            "invalid_params", f"{queue} is not a queue of Reach's: use {keys.QUEUE}ID or {keys.CONTROL_QUEUE}"
        )
    return catalog.card(queue.removeprefix(keys.QUEUE))


class Worker(CeleryWorker):  # type: ignore[misc]
    """Its `concurrency` is the slots for each agent."""

    def __init__(
        self, hostname: str | None = None, version: Version | None = None, every_remote: bool = False, **options: Any
    ) -> None:
        queues = list(dict.fromkeys(str_to_list(options.get("queues")) or [keys.CONTROL_QUEUE]))
        try:
            hooks.check(hooks.WORKER)
            ledger = open_ledger()
            cards = [_card_for(queue, ledger.fleet.fresh()) for queue in queues]
            if not hostname or hostname.startswith("celery@"):
                name = "agents" if every_remote or len(cards) > 1 else cards[0].agent_id
                hostname = f"{name}.{os.getpid()}@{socket.gethostname()}"
            pools = Pools(ledger, hostname, options.get("concurrency"), every_remote=every_remote)
            for card in cards:
                pools.add(card, version)
        except ReachError as error:
            raise SystemExit(f"This worker cannot start. {error}") from None
        network.allow_many_sockets()
        self.pools = RunStep.pools = GreenletPool.pools = pools
        options |= {
            "queues": queues,
            "pool": GreenletPool,
            "concurrency": sum(pool.slots for pool in pools.all()),
            # Celery's own event heartbeat, every 2 s, would be a sixth of an idle worker's CPU.
            "heartbeat_interval": options.get("heartbeat_interval") or 10,
            "without_gossip": True,
            "without_mingle": True,
        }
        warnings.filterwarnings("ignore", "You.re running the worker with superuser", SecurityWarning)  # it is not JSON
        self.app.steps["worker"].add(Leaving)
        super().__init__(hostname=hostname, **options)

    def setup_logging(self, colorize: bool | None = None) -> bool:
        start_logging()
        return True

    def on_consumer_ready(self, consumer: Any) -> None:
        """Celery calls this once, however often it reconnects."""
        self.pools.start(consumer.deliver, user_canvas.carry_on)
        for pool in self.pools.all():
            log.info("worker ready", agent_id=pool.agent_id, worker=self.hostname, concurrency=pool.slots)


class Leaving(bootsteps.StartStopStep):  # type: ignore[misc]
    """Withdraws the pools as soon as the worker is told to stop."""

    requires = ("celery.worker.components:Pool",)

    def close(self, worker: Worker) -> None:
        worker.pools.leave()
