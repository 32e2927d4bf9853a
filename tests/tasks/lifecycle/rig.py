"""Two scripted agents with real workers, and short ways to speak of steps."""

from collections import Counter

from reach import submit_task
from reach.testing import Answer, eventually
from reach_tasks.ledger import open_ledger
from reach_tasks.ledger.filters import Filter
from reach_tasks.lifecycle import decisions, handovers, managing

REFUSES = Answer(body={"status": "failed_final", "error": "no"})
STUMBLES = Answer(status=503)
ASKS = Answer(body={"status": "need_handover", "error": "please look"})
HANGS = Answer("too late", after_s=60)

_CITY = {"name": "city", "params": {"city": "string"}, "output_schema": {"city": {"type": "string", "required": True}}}
_LOOSE = {"name": "loose", "params": {"type": "object", "properties": {"city": {"type": "string"}}}}
_SECTIONS = {
    "retry_policy": {"max_retries": 1, "backoff_base_ms": 10},
    "circuit_breaker": {"failure_threshold": 10**6},
    "handover": {},
    "routes": [],
    "workflows": {},
}


def step(name, *depends_on, **fields):
    return (
        {"id": name, "depends_on": list(depends_on)} | ({} if "workflow" in fields else {"capability": "do"}) | fields
    )


def statuses(task):
    return {name: each["status"] for name, each in task["steps"].items()}


class Rig:
    """`main` offers everything. `spare` has the lower priority, and only its card says that `pay` is at-most-once."""

    def __init__(self, stack):
        self.stack = stack
        self.main = stack.agent("main", ["do", "shared", "pay", _CITY, _LOOSE], priority=1)
        self.spare = stack.agent("spare", ["shared", {"name": "pay", "at_most_once": True}])
        self.workers = stack.start(concurrency=8, **_SECTIONS)

    def reset(self):
        for row in list(open_ledger().search.all(Filter())):
            if not row["ended_at"]:
                managing.cancel(open_ledger(), row["task_id"], "the rig")
        for handover in handovers.page(open_ledger(), 1000)[0]:
            decisions.reject(open_ledger(), handover["handover_id"], None, "the rig")
        for row in list(open_ledger().search.all(Filter(status="FAILED"))):
            managing.delete(open_ledger(), row["task_id"])
        for fake in (self.main, self.spare):
            fake.answers(lambda call: call["params"]).calls.clear()
        self.stack.apply(**_SECTIONS)

    def script(self, **by_step):
        """What `main` answers to these steps; the others get their params back."""

        def answer(call):
            given = by_step.get(call["step_id"], by_step.get(call["step_id"].partition("[")[0], call["params"]))
            return given(call) if callable(given) else given

        self.main.answers(answer)

    def submit(self, *steps, **options):
        return submit_task.delay(**({"steps": list(steps)} if steps else {}), **options).id

    def run(self, *steps, **options):
        return self.end(self.submit(*steps, **options))

    def end(self, task_id):
        return self.stack.wait(task_id, seconds=60)

    def inbox(self, count=1):
        """The open handovers by step, once there are this many."""
        rows = eventually(lambda: len(found := handovers.page(open_ledger(), 1000)[0]) == count and found)
        return {row["step_id"]: row for row in rows}

    def handover(self):
        [row] = self.inbox().values()
        return row

    @property
    def sent(self):
        return {call["step_id"]: call["params"] for call in self.main.calls}

    @property
    def counts(self):
        return Counter(call["step_id"] for call in self.main.calls)
