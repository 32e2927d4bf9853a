"""A call from one agent to another. It shares its caller's trace, deadline and cancel, and a retry rejoins it."""

from dataclasses import dataclass

from reach_routing.access import Caller
from reach_routing.errors import ReachError
from reach_routing.steps import Step
from reach_routing.submissions import Submission
from reach_tasks import keys, ledger, registry, store
from reach_tasks.records import TaskView
from reach_tasks.scripts import Script
from reach_tasks.settings import settings
from reach_tasks.submit import Origin, submit

_note = Script("note")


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

    def count_repeat(self, submission: Submission) -> int:
        """How many times this attempt has now made this very call."""
        key = f"{keys.REPEATS}{self.step.lease}"
        return int(store.exchange(("HINCRBY", key, submission.fingerprint(), 1), ("EXPIRE", key, 86_400))[0])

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
        origin.head |= {"trace_id": task.head.trace_id, "callers": callers, "hops_left": hops_left - 1}
        key = submission.idempotency_key or f"{submission.fingerprint()}#{repeat}"
        # Metadata goes along, since a route may depend on it.
        return submit(
            submission.model_copy(update={"idempotency_key": key, "metadata": task.metadata | submission.metadata}),
            origin,
        )
