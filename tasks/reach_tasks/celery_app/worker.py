"""A Celery worker that serves one agent's queue. `reach worker` and `celery -A reach worker` both start this."""

import os
import socket
import sys
import warnings
from typing import Any

from celery import bootsteps
from celery.apps.worker import Worker as CeleryWorker
from celery.exceptions import SecurityWarning
from celery.utils.text import str_to_list

from reach_routing.common.errors import ReachError
from reach_routing.model.cards import CONTROL, Card
from reach_tasks import network
from reach_tasks.celery_app import user_canvas
from reach_tasks.celery_app.pool import Request, ThreadPool
from reach_tasks.celery_app.run_step import RunStep
from reach_tasks.free_text import llm
from reach_tasks.ledger import keys, open_ledger
from reach_tasks.settings import settings
from reach_tasks.telemetry.logs import log, start_logging
from reach_tasks.worker.adapters import adapter_for
from reach_tasks.worker.leases import Leases
from reach_tasks.worker.refresher import Refresher
from reach_tasks.worker.remote_work import follower
from reach_tasks.worker.sweeper import Sweeper
from reach_tasks.worker.versions import Version

#: Its slots mostly wait, on a model or on a webhook's receiver.
CONTROL_CONCURRENCY = 64


def card_for(queues: list[str]) -> Card:
    if len(queues) > 1:
        raise ReachError("invalid_params", "a pool serves one queue, since agents that share one starve each other")
    if not queues or queues == [keys.CONTROL_QUEUE]:
        return CONTROL
    if not queues[0].startswith(keys.QUEUE):
        raise ReachError(
            "invalid_params", f"{queues[0]} is not a queue of Reach's: use {keys.QUEUE}ID or {keys.CONTROL_QUEUE}"
        )
    return open_ledger().fleet.fresh().card(queues[0].removeprefix(keys.QUEUE))


class Worker(CeleryWorker):  # type: ignore[misc]
    def __init__(self, hostname: str | None = None, version: Version | None = None, **options: Any) -> None:
        try:
            open_ledger().fleet.fresh()
            card = card_for(str_to_list(options.get("queues")) or [])
            adapter_for(card).prepare(card)
            if card is CONTROL:
                llm.announce(open_ledger())
            if card.endpoint or card is CONTROL:
                network.tls()
            if card.endpoint:
                network.proxy_for(card.endpoint)
        except ReachError as error:
            raise SystemExit(f"This worker cannot start. {error}") from None
        if not hostname or hostname.startswith("celery@"):
            hostname = f"{card.agent_id}.{os.getpid()}@{socket.gethostname()}"
        RunStep.leases = Leases(open_ledger(), card.agent_id, f"{hostname}#{os.urandom(2).hex()}", version)
        if card is CONTROL:
            options["concurrency"] = options.get("concurrency") or CONTROL_CONCURRENCY
        # Celery's own event heartbeat, every 2 s, would be a sixth of an idle worker's CPU.
        options["heartbeat_interval"] = options.get("heartbeat_interval") or 10
        options |= {
            "queues": [keys.queue(card.agent_id)],
            "pool": ThreadPool,
            "without_gossip": True,
            "without_mingle": True,
        }
        warnings.filterwarnings("ignore", "You.re running the worker with superuser", SecurityWarning)  # it is not JSON
        self.app.steps["worker"].add(Presence)
        super().__init__(hostname=hostname, **options)
        self.may_huddle = sys.platform == "linux" and bool(card.endpoint) and settings().huddle

    def setup_logging(self, colorize: bool | None = None) -> bool:
        start_logging()
        return True

    def on_consumer_ready(self, consumer: Any) -> None:
        log.info("worker ready", agent_id=RunStep.leases.agent_id, worker=self.hostname, concurrency=self.concurrency)


class SentByName(Request):
    """It is stored at once, whatever its countdown: in a worker's memory it would be lost with the worker."""

    eta = None


class Presence(bootsteps.StartStopStep):  # type: ignore[misc]
    """Runs the heartbeat, the sweeper and what else goes on between attempts, beside the pool."""

    requires = ("celery.worker.components:Pool",)

    def start(self, worker: Worker) -> None:
        worker.pool.leases = RunStep.leases
        RunStep.leases.on_calling = worker.pool.wake
        RunStep.leases.start()
        if worker.may_huddle:
            worker.pool.huddle.start()
        Sweeper(open_ledger(), user_canvas.carry_on).start()
        follower.start(open_ledger(), RunStep.leases.agent_id)
        Refresher(open_ledger(), RunStep.leases.agent_id).start()

    def close(self, worker: Worker) -> None:
        RunStep.leases.leave()
