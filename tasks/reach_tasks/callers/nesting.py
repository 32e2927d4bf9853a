"""A call from one agent to another. It shares its caller's trace, deadline and cancel, and a retry rejoins it."""

from dataclasses import dataclass

from reach_routing.access import Caller
from reach_routing.errors import ReachError, suggest
from reach_routing.payload import encode
from reach_routing.steps import Step
from reach_routing.submissions import Submission
from reach_tasks import managing
from reach_tasks.settings import settings
from reach_tasks.storage import keys, ledger, registry, store
from reach_tasks.storage.records import TaskView
from reach_tasks.storage.scripts import Script
from reach_tasks.submit import Origin, submit
from reach_tasks.telemetry import tracing

_note = Script("note")
_DAY_S = 86_400


@dataclass
class Attempt:
    """An attempt that is still going on."""

    task: TaskView
    step: Step

    @classmethod
    def find(cls, agent_id: str, lease: str) -> "Attempt | None":
        [ref] = store.exchange(("HGET", keys.RUNNING + agent_id, lease))
        if ref is None:
            return None
        task_id, _, step_id = ref.decode().partition("|")
        progress, [step] = ledger.look(task_id, [step_id])
        return cls(progress.task, step) if step.lease == lease else None

    def note(self, data: str) -> None:
        _note(task=self.task.id, step=self.step.id, lease=self.step.lease, data=data)

    def count_repeat(self, submission: Submission, message: str | None) -> int:
        """How many times this attempt has now made this very call. A message that is sent again counts once."""
        key, work = f"{keys.REPEATS}{self.step.lease}", submission.fingerprint()
        message = message and f"message {message}"
        if message and (before := store.exchange(("HGET", key, message))[0]):
            return int(before)
        [count] = store.exchange(("HINCRBY", key, work, 1))
        store.exchange(("HSET", key, message or work, count), ("EXPIRE", key, _DAY_S))
        return int(count)

    def call(self, submission: Submission, repeat: int, origin: Origin | None = None) -> str:
        """The same call, made for the `repeat`th time in any attempt at the step, is the same task."""
        task, agent_id, origin = self.task, self.step.agent or "", origin or Origin()
        callers = (*task.callers, agent_id)
        hops_left = min(task.hops_left, origin.head.get("hops_left", task.hops_left) + 1)
        if hops_left <= 0:
            limit = f"calls nest at most {settings().max_hops} deep (REACH_MAX_HOPS)"
            raise ReachError("max_hop_exceeded", f"{limit}: {' → '.join([*callers, submission.capability or '…'])}")
        origin.caller = Caller.of_agent(registry.fresh().card(agent_id))
        origin.parent = {"task": task.id, "step": self.step.id, "lease": self.step.lease}
        origin.head |= tracing.under(tracing.of_attempt(task.head, self.step.lease))
        origin.head |= {"callers": callers, "hops_left": hops_left - 1}
        key = submission.idempotency_key or f"{submission.fingerprint()}#{repeat}"
        # Metadata goes along, since a route may depend on it.
        task_id = submit(
            submission.model_copy(update={"idempotency_key": key, "metadata": task.metadata | submission.metadata}),
            origin,
        )
        if task.state.round:
            managing.retry_call(task_id)
        return task_id


def submit_as(
    submission: Submission,
    origin: Origin,
    traceparent: str | None,
    message_id: str | None = None,
    attempt: Attempt | None = None,
) -> str:
    """A task from the gateway. An agent that forwards the `traceparent` of its attempt makes a nested call."""
    caller = origin.caller = registry.with_rights(origin.caller)
    if match := tracing.TRACEPARENT.fullmatch(traceparent or ""):
        origin.head |= tracing.under(traceparent)
        if caller.role == "agent" and not (attempt := attempt or Attempt.find(caller.name, match[2])):
            cause = "the attempt in this traceparent has ended; forward Reach's own header unchanged, or none"
            raise ReachError("cancelled", cause)
    try:
        if attempt is None:
            return submit(submission, origin)
        for name in ("params", "metadata", "steps"):
            encode(getattr(submission, name), name, settings())
        return attempt.call(submission, attempt.count_repeat(submission, message_id), origin)
    except ReachError as error:
        if error.code == "capability_not_found" and caller.may_call != ("*",):
            raise _discreetly(error, submission, caller) from None
        raise


def _discreetly(error: ReachError, submission: Submission, caller: Caller) -> ReachError:
    """The nearest names are not for those who may not call them."""
    hint = ""
    if submission.capability:
        caller.check_calls([submission.capability])
        hint = suggest(submission.capability, filter(caller.may, registry.fresh().offers))
    return ReachError(error.code, error.message.partition("; ")[0] + hint)
