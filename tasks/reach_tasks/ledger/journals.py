"""What a step keeps from one attempt to the next: its checkpoints, and what its waits gave."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object, dumps
from reach_routing.model.steps import Step
from reach_routing.model.waits import too_many_checkpoints
from reach_tasks.ledger import keys
from reach_tasks.ledger.connection import Connection
from reach_tasks.ledger.payloads import Parcel
from reach_tasks.ledger.records import TaskView, not_found


class Excuse(NamedTuple):
    """Reasons not to count a timed-out or lost attempt as a failure."""

    #: It replayed every checkpoint that the attempt before it used, and stored a new one.
    advanced: bool
    #: An unfinished call of its own that has had to wait for a person, an answer, a signal or a time.
    call: str | None


class Journals:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    def read(self, task: TaskView, fields: Object) -> Object:
        """`fields` is what `journal_fields` gave in a claim."""
        journal: Object = {}
        for kind, (prefix, count) in fields.items():
            members = list(filter(None, task.stored_fields([f"{prefix}{number + 1}" for number in range(count)])))
            if len(members) < count:
                raise not_found(task.id)
            entries = json.loads(f"{{{','.join(task.payloads.unpack_all(members))}}}")
            journal.setdefault("checkpoints" if kind == "checkpoints" else "waits", {}).update(entries)
        return journal

    def add_checkpoint(self, task: TaskView, step: Step, name: str, entry: str, replayed: Sequence[str]) -> None:
        """`entry` is JSON text. Under a name that the step already has, nothing changes."""
        parcel = Parcel()
        args = {"task": task.id, "step": step.id, "lease": step.lease, "name": name, "replayed": replayed}
        reply = task.payloads.run("add_checkpoint", args | {"member": f"{dumps(name)}:{parcel.text(entry)}"}, parcel)
        if reply.get("refused") == "full":
            raise too_many_checkpoints()
        if "refused" in reply:
            raise ReachError("cancelled", "this attempt has ended")

    def rejoin_calls(self, task: TaskView, step: Step, idempotency_keys: Sequence[str]) -> None:
        stored = [keys.owned(f"{task.id}|{step.id}", each) for each in idempotency_keys]
        self._redis.run("rejoin_calls", {"task": task.id, "step": step.id, "lease": step.lease, "keys": stored})

    def excuse(self, task_id: str, step_id: str) -> Excuse:
        reply = self._redis.run("find_excuse", {"task": task_id, "step": step_id})
        return Excuse("advanced" in reply, reply.get("call"))

    def blocking_call(self, task_id: str, step_id: str) -> str | None:
        """A running attempt's call that waits for a person or the like, while other steps wait for its slot."""
        reply = self._redis.run("find_excuse", {"task": task_id, "step": step_id, "only_blocking": True})
        return reply.get("call")
