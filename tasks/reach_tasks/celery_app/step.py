"""`reach.step`: one step of a workflow as a Celery signature, for `chain`, `group` and `chord`."""

from typing import Any, NoReturn

from celery import Signature, Task

from reach_routing.common.errors import ReachError
from reach_routing.workflows.signatures import STEP
from reach_tasks.celery_app.app import app


def step(capability: str | None = None, **fields: Any) -> Signature:
    """Takes any field of a step, such as `id`, `params` or `repeat`. Run it with `submit_task.delay(steps=…)`."""
    return Signature(STEP, kwargs=({"capability": capability} if capability else {}) | fields, app=app)


class _Step(Task):  # type: ignore[misc]
    """No worker runs it, so a message for it would wait for ever."""

    name = STEP

    def apply_async(self, *_: Any, **__: Any) -> NoReturn:
        raise ReachError("invalid_workflow", "a reach.step runs only as a workflow: submit_task.delay(steps=…)")

    run = apply_async


app.register_task(_Step())
