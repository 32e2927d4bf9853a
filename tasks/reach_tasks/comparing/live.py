"""A rollout's shadow stage. Real steps are sampled as they end, and the sweeper's process copies them."""

import json

from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_routing.model.catalog import Catalog
from reach_routing.rollouts.comparison import Comparison
from reach_routing.rollouts.copy_limits import MOST_OPEN, most_at_once, sharing_its_quota
from reach_tasks.comparing import copies, pairs
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.comparisons import Drawn

_BUSY_S, _IDLE_S = 0.05, 0.5
#: A burst's messages are in the queue for a moment even when a worker has room.
_MOST_WAITING = 8


class Shadows:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._revision = ledger, 0

    def tend(self) -> float:
        """One pass. Returns the seconds until the next. With no shadow stage, it asks Redis nothing."""
        ledger, catalog = self._ledger, self._ledger.fleet.catalog()
        if catalog.revision != self._revision:
            self._close_ended()
            self._revision = catalog.revision
        if not catalog.shadows:
            return _IDLE_S
        for rollout in ledger.fleet.fresh_and_stored()[1].rollouts.values():
            if rollout.is_shadow:
                comparison = ledger.comparisons.read(rollout.id) or rollout.comparison()
                if not comparison.version:  # so that it is listed, and closed, even if no copy ever ends
                    ledger.comparisons.save(comparison)
                pairs.advance(ledger, comparison)
                drawn = ledger.comparisons.take_drawn(rollout.id)
                if dropped := sum(not self._copy(comparison, each) for each in drawn):
                    ledger.comparisons.count_dropped(rollout.id, dropped)
        return _BUSY_S

    def _close_ended(self) -> None:
        comparisons = self._ledger.comparisons.latest()
        running = {each.rollout_id for each in self._ledger.fleet.fresh().shadows.values()}
        for each in comparisons:
            if each.is_live and not each.is_over and each.id not in running:
                pairs.close(self._ledger, each.id)

    def _copy(self, comparison: Comparison, drawn: Drawn) -> bool:
        try:
            if not self._has_room(self._ledger.fleet.catalog(), comparison):
                return False
            task, [step] = self._ledger.history.with_steps(drawn.task, [drawn.step])
            result = task.text(f"result:{step.id}") if drawn.answer.signal == "success" else None
            copies.send(comparison, task, step, drawn.answer, result, json.loads(drawn.session))
        except StoreUnavailable:
            raise
        except ReachError:  # such as a spent budget, or too little memory
            return False
        return True

    def _has_room(self, catalog: Catalog, comparison: Comparison) -> bool:
        candidate = comparison.candidate_id
        now = self._ledger.comparisons.pressure(comparison.id, candidate, sharing_its_quota(catalog, candidate))
        if now.open_pairs >= MOST_OPEN or now.waiting >= _MOST_WAITING or now.held_beside:
            return False
        is_full = now.running + now.waiting >= most_at_once(catalog, candidate)
        return not is_full and not self._ledger.agents.health([candidate])[candidate].outage
