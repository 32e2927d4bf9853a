"""Deferred replies, which come through the gateway. The ticket in a `reply_to` URL names one attempt."""

import hmac

from reach_routing.common.errors import ReachError
from reach_routing.model.outcomes import Kind, Outcome
from reach_routing.model.usage import Reporter
from reach_tasks.ledger import Ledger
from reach_tasks.lifecycle.launch import launch_or_leave
from reach_tasks.lifecycle.nested_calls import Attempt
from reach_tasks.lifecycle.settle import settle

_STALE = ("stale_reply", "no attempt waits for this reply: it has been answered, has timed out or was cancelled")


def parts_of(ticket: str) -> list[str]:
    """The ticket's agent id, lease and secret."""
    return [*ticket.encode(errors="replace").decode().split("~", 2), "", ""][:3]


def find(ledger: Ledger, ticket: str, only_from: str | None = None) -> Attempt | None:
    agent_id, lease, secret = parts_of(ticket)
    attempt = Attempt.find(ledger, agent_id, lease) if only_from in (None, agent_id) else None
    return attempt if attempt and hmac.compare_digest(secret.encode(), (attempt.step.secret or "").encode()) else None


def attempt_of(ledger: Ledger, ticket: str, only_from: str | None = None) -> Attempt:
    if attempt := find(ledger, ticket, only_from):
        return attempt
    raise ReachError(*_STALE)


def reporter_of(ledger: Ledger, ticket: str, only_from: str | None = None) -> Reporter:
    """Usage is also taken from an attempt that ended without an answer, since its agent may have gone on spending."""
    if attempt := find(ledger, ticket, only_from):
        return attempt.step.reporter(attempt.task.id)
    agent_id, lease, secret = parts_of(ticket)
    if only_from in (None, agent_id) and (found := ledger.usage.unanswered(lease)):
        reporter, its_secret = found
        if reporter.agent == agent_id and hmac.compare_digest(secret.encode(), its_secret.encode()):
            return reporter
    raise ReachError(*_STALE)


def accept(ledger: Ledger, ticket: str, outcome: Outcome, only_from: str | None = None) -> None:
    """Ends the attempt with this reply. An invalid reply ends it too, and then raises so that the agent learns why."""
    if not (attempt := find(ledger, ticket, only_from)):
        if outcome.usage:
            ledger.usage.add(reporter_of(ledger, ticket, only_from), outcome.usage, is_reply=True)
        raise ReachError(*_STALE)
    settled = settle(attempt.task, attempt.step, outcome, ledger.fleet.fresh())
    if not settled.progress.recorded:
        raise ReachError(*_STALE)
    launch_or_leave(settled.progress)
    if settled.outcome.kind is Kind.FINAL:
        raise ReachError(settled.outcome.code, settled.outcome.cause)
