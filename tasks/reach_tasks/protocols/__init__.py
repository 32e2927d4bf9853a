"""The ways to talk to an agent. To add one, write a module with an `Adapter`, and list its name in `Card.protocol`."""

from functools import cache
from importlib import import_module

from reach_routing.common.errors import not_installed
from reach_tasks.protocols.call import Protocol


@cache
def protocol(name: str) -> Protocol:
    """A protocol that needs more packages has an extra of its own name."""
    try:
        found: Protocol = import_module(f"{__name__}.{name}").Adapter()
    except ModuleNotFoundError as error:
        raise not_installed(f"`protocol: {name}`", name, error.name) from None
    return found
