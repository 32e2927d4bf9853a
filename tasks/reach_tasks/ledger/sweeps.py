"""What has come due, lent to one sweeper at a time."""

import secrets
from typing import TYPE_CHECKING, NamedTuple

from pydantic import BaseModel

from reach_routing.model.steps import Step
from reach_tasks.ledger import keys
from reach_tasks.ledger.connection import Connection
from reach_tasks.ledger.records import Progress

if TYPE_CHECKING:
    from reach_tasks.ledger import Ledger


class Sweep(BaseModel):
    #: Entries of `keys.DUE`, each `KIND|SUBJECT`; and steps whose leases have run out.
    due: list[str] = []
    expired: list[str] = []
    #: There are more of those than one sweep takes.
    more: bool
    #: The agents with a backlog that cannot work it off, and for how long each has been down.
    down: dict[str, int]
    #: There are observations to learn from.
    observed: bool
    revision: int


class DueSteps(NamedTuple):
    #: Its `ready` steps are to be routed.
    progress: Progress
    #: An earlier try at routing these did not come back, so each is to be taken alone.
    suspects: list[str]
    #: Too many tries at these did not come back.
    given_up: list[Step]
    #: Those that are due for something else than routing.
    others: list[Step]


class Sweeps:
    def __init__(self, redis: Connection, ledger: "Ledger") -> None:
        self._redis, self._ledger = redis, ledger

    def sweep(self, sweeper: str) -> Sweep | None:
        """None if it is another sweeper's turn."""
        reply = self._redis.run("sweep", {"sweeper": sweeper})
        return Sweep(**reply) if "turn" in reply else None

    def take_steps(self, task_id: str, step_ids: list[str], *, alone: bool) -> DueSteps:
        reply = self._redis.run("take_due", {"task": task_id, "steps": step_ids, "alone": alone})
        given_up, others = ([Step.model_validate(each) for each in reply.get(key, ())] for key in ("given_up", "steps"))
        return DueSteps(Progress.opened(self._ledger, task_id, reply), reply.get("suspects", []), given_up, others)

    def unlink_expired(self, task_id: str) -> None:
        self._redis.run("unlink_expired", {"task": task_id})

    def release_holds(self, holds: str) -> None:
        self._redis.run("release_holds", {"holds": holds})

    def identity(self) -> str:
        made = ("SET", keys.IDENTITY, secrets.token_hex(16), "NX")
        return str(self._redis.exchange(made, ("GET", keys.IDENTITY))[1].decode())

    def take_files_turn(self, seconds: int) -> bool:
        return bool(self._redis.ask("SET", keys.FILES_TURN, "taken", "NX", "EX", seconds))

    def end_files_turn(self, pause_s: float) -> None:
        self._redis.ask("SET", keys.FILES_TURN, "done", "PX", int(pause_s * 1000))

    def done(self, *entries: str) -> None:
        """These do not come due again."""
        self._redis.exchange(("ZREM", keys.DUE, *entries), ("ZREM", keys.LEASES, *entries))
