"""A call from one agent to another. It shares its caller's trace, deadline and cancel, and a retry rejoins it."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from reach_routing.common.errors import ReachError, StoreUnavailable, suggest
from reach_routing.common.payload import encode
from reach_routing.fleet.access import Caller, denied
from reach_routing.model.outcomes import short_text
from reach_routing.model.steps import Step
from reach_routing.workflows.submissions import Submission
from reach_tasks.files import references
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.records import TaskView
from reach_tasks.ledger.tasks import ParentAttempt
from reach_tasks.lifecycle import file_rights, managing, nested_sessions, submitted_files
from reach_tasks.lifecycle.lease_ids import is_lease_of
from reach_tasks.lifecycle.submit import Outcome, read_batch, submit, submit_many
from reach_tasks.lifecycle.task_record import Origin
from reach_tasks.settings import settings
from reach_tasks.telemetry import tracing


@dataclass
class Attempt:
    """An attempt that is still going on."""

    task: TaskView
    step: Step

    @classmethod
    def find(cls, ledger: Ledger, agent_id: str, lease: str) -> "Attempt | None":
        found = ledger.attempts.find(agent_id, lease)
        return cls(*found) if found else None

    @property
    def ledger(self) -> Ledger:
        return self.task.ledger

    def note(self, data: str) -> bool:
        """False once its reports are no longer kept."""
        return self.ledger.attempts.add_progress(self.task, self.step, references.text_without_urls(data))

    def keep(self, name: str, entry: str, replayed: list[str]) -> None:
        """Store a checkpoint."""
        entry = file_rights.from_attempt(self.task, self.step, entry, "checkpoint")
        self.ledger.journals.add_checkpoint(self.task, self.step, name, entry, replayed)

    def rejoin(self, idempotency_keys: list[str]) -> None:
        self.ledger.journals.rejoin_calls(self.task, self.step, idempotency_keys)

    def warn(self, text: str) -> None:
        self.ledger.attempts.add_warning(self.task, self.step, short_text(text))

    def admit_request(self) -> int:
        return self.ledger.attempts.admit_request(self.task, self.step)

    def call(self, submission: Submission, repeat: int, origin: Origin | None = None) -> str:
        """The same call, made for the `repeat`th time in any attempt at the step, is the same task."""
        task, agent_id, origin = self.task, self.step.agent or "", origin or Origin()
        callers, submission = (*task.callers, agent_id), submitted_files.without_urls(submission)
        forwards = len(self.step.history.forwards)
        hops_left = min(task.hops_left - forwards, origin.head.get("hops_left", task.hops_left) + 1)
        if hops_left <= 0:
            limit = f"calls nest at most {settings().max_hops} deep (REACH_MAX_HOPS)"
            raise ReachError("max_hop_exceeded", f"{limit}: {' → '.join([*callers, submission.capability or '…'])}")
        if submission.tenant not in (None, task.head.tenant, task.head.shadow):
            raise denied(f"a nested call is for its caller's tenant, {task.head.tenant}, and cannot name another")
        origin.caller = Caller.of_agent(self.ledger.fleet.fresh().card(agent_id))
        origin.parent = ParentAttempt(task=task.id, step=self.step.id, lease=self.step.lease or "")
        origin.head |= tracing.under(tracing.of_attempt(task.head, self.step.lease))
        origin.head |= {"callers": callers, "hops_left": hops_left - 1, "agents_own": task.head.agents_own}
        is_scoped = nested_sessions.is_scoped(submission.session_id, task, origin.caller.owner)
        origin.head |= {"for_tenant": task.head.tenant, "is_scoped": is_scoped}
        own_earlier = task.calling_tools if task.callers[-1:] == (agent_id,) else ()
        origin.head["calling_tools"] = (*own_earlier, self.step.capability or "")
        changes = {
            "tenant": None,
            "idempotency_key": submission.idempotency_key or f"{submission.fingerprint()}#{repeat}{'>' * forwards}",
            "metadata": task.metadata | submission.metadata,  # a route may depend on it
            "session_id": submission.session_id and nested_sessions.prefixed(submission.session_id, task),
        }
        if task.head.shadow:
            origin.head["shadow"] = task.head.shadow
            changes |= {"session_id": None, "callback_url": None}
        with _hiding_suggestions(self.ledger, submission, origin.caller):
            task_id = submit(self.ledger, submission.model_copy(update=changes), origin)
        if task.state.round:
            managing.retry_call(self.ledger, task_id)
        return task_id


def work_of(submission: Submission) -> str:
    """Equal for calls that are numbered together. Refuses what JSON cannot hold.

    One with a key is not counted among those without, since a replay may skip the checkpoint that made it.
    """
    for name in ("params", "metadata", "steps"):
        encode(getattr(submission, name), name, settings())
    return submitted_files.without_urls(submission).fingerprint() + " keyed" * bool(submission.idempotency_key)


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
        with _hiding_suggestions(ledger, submission, caller):
            return submit(ledger, submission, origin)
    if submission.idempotency_key == message_id:  # the next attempt would have another, and so would not rejoin
        submission = submission.model_copy(update={"idempotency_key": None})
    repeat = ledger.dedup.memo("calls", attempt.step.lease, work_of(submission)).place_of(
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
            else _without_suggestions(ledger, each[0], caller, outcome)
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


@contextmanager
def _hiding_suggestions(ledger: Ledger, submission: Submission, caller: Caller) -> Iterator[None]:
    try:
        yield
    except ReachError as error:
        raise _without_suggestions(ledger, submission, caller, error) from None


def _without_suggestions(ledger: Ledger, submission: Submission, caller: Caller, error: ReachError) -> ReachError:
    """Leave out suggestions that the caller may not call."""
    if error.code != "capability_not_found" or caller.may_call == ("*",):
        return error
    hint = ""
    if submission.capability:
        try:
            caller.check_calls([submission.capability])
        except ReachError as denied:
            return denied
        hint = suggest(submission.capability, filter(caller.may, ledger.fleet.catalog().offers))
    return ReachError(error.code, error.message.partition("; ")[0] + hint)
