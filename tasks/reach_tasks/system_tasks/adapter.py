"""The control pool's own protocol: each capability is one of Reach's system tasks."""

from importlib import import_module

from reach_routing.model.outcomes import Outcome
from reach_tasks.protocols.call import Call, Protocol


class Adapter(Protocol):
    def __call__(self, call: Call) -> Outcome:
        """The system task `reach.NAME` is `run` in `reach_tasks/system_tasks/NAME.py`."""
        outcome: Outcome = import_module(
            f"reach_tasks.system_tasks.{(call.step.capability or '').removeprefix('reach.')}"
        ).run(call)
        return outcome
