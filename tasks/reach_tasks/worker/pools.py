"""The pools of one worker process, and the background loops that run beside them."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_routing.model.cards import CONTROL, Card
from reach_tasks import network
from reach_tasks.free_text import llm
from reach_tasks.ledger import Ledger, keys
from reach_tasks.lifecycle.completion_hooks import CarryOn
from reach_tasks.settings import settings
from reach_tasks.telemetry.logs import log
from reach_tasks.worker.adapters import adapter_for
from reach_tasks.worker.archiver import Archiver
from reach_tasks.worker.heartbeat import Heartbeat
from reach_tasks.worker.loop import run_for_ever
from reach_tasks.worker.pool import Pool
from reach_tasks.worker.refresher import Refresher
from reach_tasks.worker.remote_work import Follower
from reach_tasks.worker.scheduler import fire_due
from reach_tasks.worker.sweeper import Sweeper
from reach_tasks.worker.versions import Version

DEFAULT_SLOTS = 16
#: Its slots mostly wait, on a model or on a webhook's receiver.
CONTROL_SLOTS = 64
_FOLLOW_S, _NAMED_FOLLOW_S, _VERSION_S = 0.5, 2.0, 1.0


class Pools:
    """`slots` is for each agent. With `every_remote`, it follows the fleet, and serves agents that join it later."""

    def __init__(self, ledger: Ledger, hostname: str, slots: int | None, *, every_remote: bool = False) -> None:
        self.ledger, self._slots, self._every_remote = ledger, slots, every_remote
        self._worker = f"{hostname}#{os.urandom(2).hex()}"
        #: By queue. It is replaced whole, never changed, so that other threads can read it.
        self.by_queue: dict[str, Pool] = {}
        self.follower = Follower(ledger, lambda: [pool.agent_id for pool in self.all()])
        self._heartbeat = Heartbeat(ledger, self.all)
        self._refreshers: dict[str, Refresher] = {}
        self._unservable: dict[str, Card] = {}
        self._deliver: Callable[[Pool, bytes], None] | None = None
        self._is_leaving = False

    def all(self) -> list[Pool]:
        return list(self.by_queue.values())

    def add(self, card: Card, version: Version | None = None) -> Pool:
        """Raises `ReachError` if this process could not serve the agent."""
        adapter_for(card).prepare(card)
        network.tls()  # a bad SSL_CERT_FILE or proxy is named now, not by each attempt
        if card.endpoint:
            network.proxy_for(card.endpoint)
        if card is CONTROL:
            llm.announce(self.ledger)
        slots = self._slots or (CONTROL_SLOTS if card is CONTROL else DEFAULT_SLOTS)
        pool = Pool(self.ledger, card.agent_id, self._worker, slots, version)
        self.by_queue = self.by_queue | {keys.queue(card.agent_id): pool}
        return pool

    def start(self, deliver: Callable[[Pool, bytes], None], carry_on: CarryOn) -> None:
        self._deliver = deliver
        for pool in self.all():
            if pool.version:
                with suppress(StoreUnavailable):
                    pool.version.keep_up()  # so that whoever sees this worker also sees its card
                run_for_ever("version", partial(_keep_up, pool, pool.version))
            pool.start(deliver)
        self._heartbeat.start()
        Sweeper(self.ledger, carry_on).start()
        self.follower.start()
        if keys.CONTROL_QUEUE in self.by_queue and settings().archive_url:
            Archiver(self.ledger).start()
        run_for_ever("scheduler", lambda: None if self._is_leaving else fire_due(self.ledger))
        run_for_ever("fleet follower", self._follow_fleet)

    def leave(self) -> None:
        self._is_leaving = True
        for pool in self.all():
            pool.leave()
        with suppress(StoreUnavailable):
            self._heartbeat.beat()

    def await_attempts(self) -> None:
        while any(pool.running for pool in self.all()):
            time.sleep(0.02)

    def _follow_fleet(self) -> float:
        cards = self.ledger.fleet.fresh().cards
        if self._every_remote and not self._is_leaving:
            self._serve_only({agent_id: card for agent_id, card in cards.items() if card.is_remote})
        listing = {
            pool.agent_id for pool in self.all() if pool.agent_id in cards and cards[pool.agent_id].is_discovered
        }
        for agent_id in listing - self._refreshers.keys():
            self._refreshers[agent_id] = Refresher(self.ledger, agent_id).start()
        for agent_id in self._refreshers.keys() - listing:
            self._refreshers.pop(agent_id).stop()
        return _FOLLOW_S if self._every_remote else _NAMED_FOLLOW_S

    def _serve_only(self, cards: dict[str, Card]) -> None:
        for queue, pool in self.by_queue.items():
            if pool.agent_id not in cards and pool.agent_id != CONTROL.agent_id and not pool.is_leaving:
                pool.leave()
            elif pool.is_leaving and not pool.running:
                self.by_queue = {name: each for name, each in self.by_queue.items() if name != queue}
        new = [card for agent_id, card in cards.items() if keys.queue(agent_id) not in self.by_queue]
        if sum(map(self._try_to_serve, new)):
            self._heartbeat.beat()

    def _try_to_serve(self, card: Card) -> bool:
        """One agent that cannot be served must not stop the others."""
        if self._unservable.get(card.agent_id) == card or not self._deliver:
            return False
        try:
            self.add(card).start(self._deliver)
        except ReachError as error:
            self._unservable[card.agent_id] = card
            log.error("this worker cannot serve an agent", agent_id=card.agent_id, cause=error.message)
            return False
        return True


def _keep_up(pool: Pool, version: Version) -> float:
    if not pool.is_leaving:
        version.keep_up()
    return _VERSION_S
