"""The ways to talk to an agent. To add one, write a module with a `Caller`, and list its name in `Card.protocol`."""

from functools import cache
from importlib import import_module

from reach_tasks.protocols.call import Protocol


@cache
def protocol(name: str) -> Protocol:
    found: Protocol = import_module(f"{__name__}.{name}").Caller()
    return found
