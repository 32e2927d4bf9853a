"""Submitting with a token. A task from an agent that names its running attempt is a nested call of that attempt."""

import uuid

from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_routing.fleet.access import Caller
from reach_routing.workflows.submissions import Submission
from reach_tasks.ledger import Ledger
from reach_tasks.lifecycle.lease_ids import is_lease_of
from reach_tasks.lifecycle.nested_calls import Attempt, call_identity, hiding_suggestions, without_suggestions
from reach_tasks.lifecycle.submit import Outcome, read_batch, submit, submit_many
from reach_tasks.lifecycle.task_record import Origin
from reach_tasks.telemetry import tracing


def is_nested(caller: Caller, traceparent: str | None) -> bool:
    """An agent makes a nested call by forwarding the `traceparent` of its attempt, which may have ended since."""
    if caller.role != "agent" or not traceparent or not tracing.under(traceparent):
        return False
    return is_lease_of(caller.name, traceparent.split("-")[2])


def submit_as(
    ledger: Ledger,
    submission: Submission,
    origin: Origin,
    traceparent: str | None,
    message_id: str | None = None,
    attempt: Attempt | None = None,
) -> str:
    """A task from the gateway. `message_id` is the same when a request is sent again."""
    caller = origin.caller = ledger.fleet.with_rights(origin.caller)
    origin.head |= tracing.under(traceparent)
    if attempt is None and traceparent and is_nested(caller, traceparent):
        attempt = Attempt.find(ledger, caller.name, lease=traceparent.split("-")[2])
        if attempt is None:
            raise ReachError("cancelled", "the attempt that this traceparent names has ended")
    if attempt is None:
        with hiding_suggestions(ledger, submission, caller):
            return submit(ledger, submission, origin)
    if submission.idempotency_key == message_id:  # the next attempt would have another, and so would not rejoin
        submission = submission.model_copy(update={"idempotency_key": None})
    repeat = ledger.dedup.memo("calls", attempt.step.lease, call_identity(submission)).place_of(
        message_id or uuid.uuid4().hex
    )
    task_id = attempt.call(submission, repeat, origin)
    if task_id != origin.task_id:
        ledger.dedup.memo("joined", caller.name, task_id).write("yes")
    return task_id


def submit_many_as(
    ledger: Ledger, given: list[object], origin: Origin, traceparent: str | None, message_id: str | None
) -> list[Outcome]:
    """A batch from the gateway. Nested calls go one by one, each numbered under the request's `message_id`."""
    caller = origin.caller = ledger.fleet.with_rights(origin.caller)
    origin.head |= tracing.under(traceparent)
    batch = read_batch(given, origin)
    if not is_nested(caller, traceparent):
        return [
            outcome
            if isinstance(outcome, str) or isinstance(each, ReachError)
            else without_suggestions(ledger, each[0], caller, outcome)
            for each, outcome in zip(batch, submit_many(ledger, batch), strict=True)
        ]
    outcomes: list[Outcome] = []
    outage = None
    for place, each in enumerate(batch):
        if isinstance(each, ReachError):
            outcomes.append(each)
            continue
        try:
            outcomes.append(outage or submit_as(ledger, *each, traceparent, message_id and f"{message_id}/{place}"))
        except ReachError as error:
            outcomes.append(error)
            outage = (
                StoreUnavailable(message="Redis stopped answering; this task was not sent")
                if isinstance(error, StoreUnavailable)
                else None
            )
    return outcomes
