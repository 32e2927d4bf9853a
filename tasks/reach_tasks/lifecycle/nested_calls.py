"""A call from one agent to another. It shares its caller's trace, deadline and cancel, and a retry rejoins it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from reach_routing.common.errors import ReachError, suggest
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
from reach_tasks.lifecycle.submit import submit
from reach_tasks.lifecycle.task_record import Origin
from reach_tasks.settings import settings
from reach_tasks.telemetry import tracing


@dataclass
class Attempt:
    """A running attempt, and what its agent can do during it: report, store checkpoints and call other agents."""

    task: TaskView
    step: Step

    @classmethod
    def find(cls, ledger: Ledger, agent_id: str, lease: str) -> "Attempt | None":
        found = ledger.attempts.find(agent_id, lease)
        return cls(*found) if found else None

    @property
    def ledger(self) -> Ledger:
        return self.task.ledger

    def add_progress(self, data: str) -> bool:
        """Adds a progress report to the trace. Returns False once the attempt has reached its limit of reports."""
        return self.ledger.attempts.add_progress(self.task, self.step, references.text_without_urls(data))

    def store_checkpoint(self, name: str, entry: str, replayed: list[str]) -> None:
        entry = file_rights.from_attempt(self.task, self.step, entry, "checkpoint")
        self.ledger.journals.add_checkpoint(self.task, self.step, name, entry, replayed)

    def rejoin(self, idempotency_keys: list[str]) -> None:
        self.ledger.journals.rejoin_calls(self.task, self.step, idempotency_keys)

    def warn(self, text: str) -> None:
        self.ledger.attempts.add_warning(self.task, self.step, short_text(text))

    def admit_request(self) -> int:
        return self.ledger.attempts.admit_request(self.task, self.step)

    def call(self, submission: Submission, repeat: int, origin: Origin | None = None) -> str:
        """Submits a nested call. `repeat` numbers equal calls in an attempt, so a later attempt gets the same tasks."""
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
        with hiding_suggestions(self.ledger, submission, origin.caller):
            task_id = submit(self.ledger, submission.model_copy(update=changes), origin)
        if task.state.round:
            managing.retry_call(self.ledger, task_id)
        return task_id


def call_identity(submission: Submission) -> str:
    """What equal calls have in common, so that they can be numbered. Raises for params that JSON cannot hold.

    Calls with an idempotency key are numbered apart, since a replay may skip the checkpoint that made them.
    """
    for name in ("params", "metadata", "steps"):
        encode(getattr(submission, name), name, settings())
    return submitted_files.without_urls(submission).fingerprint() + " keyed" * bool(submission.idempotency_key)


@contextmanager
def hiding_suggestions(ledger: Ledger, submission: Submission, caller: Caller) -> Iterator[None]:
    try:
        yield
    except ReachError as error:
        raise without_suggestions(ledger, submission, caller, error) from None


def without_suggestions(ledger: Ledger, submission: Submission, caller: Caller, error: ReachError) -> ReachError:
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
