"""Backlog rescue: steps that wait for an agent that is down move to others, or fail after `max_wait_ms`."""

import time
from contextlib import suppress
from dataclasses import dataclass, field

from reach_routing.common.errors import ReachError
from reach_routing.model.cards import CONTROL
from reach_routing.model.catalog import Catalog
from reach_routing.model.steps import Place
from reach_tasks.ledger import Ledger, keys
from reach_tasks.lifecycle.launch import launch

#: A finished walk rests this long, or this many times as long as it took.
_REST_S, _REST_FACTOR = 1.0, 10


@dataclass
class _Pass:
    """One walk through an agent's backlog, page by page."""

    situation: object
    cursors: dict[str, str] = field(default_factory=dict)
    began: float = field(default_factory=time.monotonic)
    #: When it came to the end.
    ended: float | None = None

    @property
    def has_rested(self) -> bool:
        if self.ended is None:
            return False
        return time.monotonic() - self.ended > max(_REST_S, _REST_FACTOR * (self.ended - self.began))


class Backlogs:
    """A backlog is walked again when something changes that could give its steps another home.

    While another agent works it is also walked now and then, since a change can come and go between two looks.
    """

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._passes: dict[str, _Pass] = {}

    def tend(self, down: dict[str, int], catalog: Catalog) -> bool:
        """`down` gives how long each agent has been so. True if there is more to do at once."""
        down.pop(CONTROL.agent_id, None)
        self._passes = {agent_id: each for agent_id, each in self._passes.items() if agent_id in down}
        more = [self._tend(agent_id, down_ms, catalog) for agent_id, down_ms in down.items()]
        return any(more)

    def _tend(self, agent_id: str, down_ms: int, catalog: Catalog) -> bool:
        health = self.ledger.agents.states([agent_id])[agent_id]
        walk = self._pass(agent_id, catalog, has_workers=health.workers > 0)
        offered = catalog.cards[agent_id].capabilities if agent_id in catalog.cards else []
        alone_in = [each.name for each in offered if len(catalog.offers[each.name]) == 1]
        probing = health.breaker == "half-open" and health.workers
        more, limit = False, catalog.fleet.routing.max_wait_ms
        for place in ["held"] if probing else ["queued", "held"]:
            page = self.ledger.agents.backlog(agent_id, place, after=walk.cursors.get(place), alone_in=alone_in)
            _reroute(self.ledger, page.refs, agent_id)
            if page.cursor:
                walk.cursors[place], more = page.cursor, True
            if down_ms >= limit:
                _reroute(self.ledger, self.ledger.agents.backlog(agent_id, place, waited_ms=limit).refs, agent_id)
        if not more:
            walk.ended = walk.ended or time.monotonic()
        return more

    def _pass(self, agent_id: str, catalog: Catalog, *, has_workers: bool) -> _Pass:
        peers = self.ledger.agents.health(list(catalog.peers(agent_id) - {agent_id}))
        # A half-open peer has no outage but is still down. Once its probe succeeds it can take the rest.
        states = {peer: (each.outage, each.down_ms > 0) for peer, each in peers.items()}
        situation, walk = (catalog.revision, states, has_workers), self._passes.get(agent_id)
        any_works = not all(each.outage for each in peers.values())
        if walk is None or walk.situation != situation or (walk.has_rested and any_works):
            walk = self._passes[agent_id] = _Pass(situation)
        return walk


def _reroute(ledger: Ledger, refs: list[str], agent_id: str) -> None:
    for task_id, step_ids in keys.steps_by_task(refs).items():
        with suppress(ReachError):  # the task is gone, or Redis is; the next round finds out which
            progress, steps = ledger.tasks.with_steps(task_id, step_ids)
            progress.ready = [
                step for step in steps if step.agent == agent_id and step.place in (Place.QUEUED, Place.HELD)
            ]
            launch(progress, assume_healthy=False)
