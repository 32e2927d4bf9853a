"""Work that goes on at an agent between attempts: its workers look at it now and then, and pass on a cancel.

This takes no slot of the pool, and is no attempt. The ledger lists what is due (`lua/lib/remotes.lua`), so any worker
of the agent can carry on from another.
"""

import threading
from collections.abc import Callable

from reach_routing.common.errors import ReachError
from reach_routing.model.outcomes import Kind, Outcome
from reach_routing.model.steps import Remote, Streamed
from reach_tasks.ledger import Ledger
from reach_tasks.lifecycle.launch import launch
from reach_tasks.lifecycle.nested_calls import Attempt
from reach_tasks.lifecycle.settle import settle
from reach_tasks.protocols import protocol
from reach_tasks.protocols.call import Failed, agent_request
from reach_tasks.protocols.stream_writer import StreamWriter
from reach_tasks.telemetry.logs import frames, log
from reach_tasks.worker.loop import run_for_ever

_AT_ONCE, _LOAN_MS, _TICK_S = 32, 3000, 0.5
#: The wait between two tries is a fifth of the time that has passed, within these bounds.
_SHORTEST_MS, _LONGEST_LOOK_MS, _LONGEST_CANCEL_MS = 20, 2000, 60_000
#: Work that has just streamed something is looked at again this soon.
_STREAMING_MS = 100
_GIVE_UP_CANCEL_MS = 86_400_000


class Follower:
    def __init__(self, ledger: Ledger, agent_ids: Callable[[], list[str]]) -> None:
        self._ledger, self._agent_ids, self._woken = ledger, agent_ids, threading.Event()
        self._followed: dict[str, _RemoteWork] = {}

    def start(self) -> None:
        run_for_ever("follower", self._round_and_rest)

    def wake(self) -> None:
        self._woken.set()

    def _round_and_rest(self) -> float:
        self._woken.clear()
        cards = self._ledger.fleet.catalog().cards
        self._followed = {
            agent_id: self._followed.get(agent_id) or _RemoteWork(self._ledger, agent_id, self.wake)
            for agent_id in self._agent_ids()
            if agent_id in cards and protocol(cards[agent_id].protocol).has_remote_work
        }
        self._woken.wait(min((each.round() for each in self._followed.values()), default=_TICK_S))
        return 0


class _RemoteWork:
    """Of one agent."""

    def __init__(self, ledger: Ledger, agent_id: str, wake: Callable[[], None]) -> None:
        self.ledger, self._agent_id, self.wake, self._in_hand = ledger, agent_id, wake, set[str]()

    def round(self) -> float:
        """Gives the time until the next."""
        if len(self._in_hand) >= _AT_ONCE:
            return _TICK_S
        due = self.ledger.attempts.take_remote_work(self._agent_id, _AT_ONCE - len(self._in_hand), _LOAN_MS)
        for entry in set(due.entries) - self._in_hand:
            self._in_hand.add(entry)
            try:
                threading.Thread(target=self._tend, args=(entry, due.now), daemon=True).start()
            except RuntimeError:  # no thread is to be had; its loan runs out, and it is tried again
                self._in_hand.discard(entry)
                raise
        return float(min((due.next_at - due.now) / 1000, _TICK_S)) if due.next_at else _TICK_S

    def _tend(self, entry: str, now: int) -> None:
        kind, _, subject = entry.partition("|")
        try:
            wait_ms = self._look(subject, now) if kind == "look" else self._cancel(subject, now)
            self.ledger.attempts.put_back_remote_work(self._agent_id, entry, None if wait_ms is None else now + wait_ms)
        except ReachError as error:  # its loan runs out, and it is tried again
            log.warning("remote work has to wait", agent_id=self._agent_id, cause=error.code)
        except Exception as error:
            log.error("following remote work failed", agent_id=self._agent_id, **frames(error))
        finally:
            self._in_hand.discard(entry)
            self.wake()

    def _look(self, lease: str, now: int) -> int | None:
        """Gives the wait until the next look. The sweeper ends the attempt at its timeout."""
        attempt = Attempt.find(self.ledger, self._agent_id, lease)
        if not attempt or not attempt.step.remote:
            return None
        card = self.ledger.fleet.fresh().card(self._agent_id)
        try:
            outcome = protocol(card.protocol).look(agent_request(card), attempt.step.remote)
        except Failed as failed:
            outcome = failed.outcome
        streamed, since = attempt.step.stream or Streamed(), attempt.step.started_at or now
        if outcome.chunks:
            writer = StreamWriter(attempt.task, attempt.step)
            writer.mirror(outcome.chunks)
            writer.flush()
            has_grown = len(outcome.chunks) > streamed.count and not streamed.is_cut
            since = (now if has_grown else streamed.at or since) - 5 * _STREAMING_MS
        if outcome.kind is Kind.DEFERRED or _may_pass(outcome):
            return _wait_ms(now - since, _LONGEST_LOOK_MS, outcome)
        launch(settle(attempt.task, attempt.step, outcome, self.ledger.fleet.fresh()).progress)
        return None

    def _cancel(self, subject: str, now: int) -> int | None:
        since, _, remote_id = subject.partition("|")
        card = self.ledger.fleet.fresh().card(self._agent_id)
        try:
            protocol(card.protocol).cancel(agent_request(card), Remote(id=remote_id))
        except Failed as failed:
            if now - int(since) < _GIVE_UP_CANCEL_MS:
                return max(_wait_ms(now - int(since), _LONGEST_CANCEL_MS, failed.outcome), 500)
            log.warning("gave up on cancelling remote work", agent_id=self._agent_id, cause=failed.outcome.code)
        return None


def _may_pass(outcome: Outcome) -> bool:
    """The agent could not be asked just now, which says nothing of the work."""
    return not outcome.remote and outcome.code not in ("invalid_result", "too_large")


def _wait_ms(passed_ms: int, longest_ms: int, outcome: Outcome) -> int:
    return max(min(passed_ms // 5, longest_ms), _SHORTEST_MS, min(outcome.retry_after_ms or 0, _LONGEST_CANCEL_MS))
