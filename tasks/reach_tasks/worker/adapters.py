"""The adapter that a worker calls an agent with."""

from reach_routing.model.cards import CONTROL, Card
from reach_tasks.protocols import protocol
from reach_tasks.protocols.call import Protocol
from reach_tasks.system_tasks.adapter import Adapter

_SYSTEM_TASKS = Adapter()


def adapter_for(card: Card) -> Protocol:
    return _SYSTEM_TASKS if card is CONTROL else protocol(card.protocol)
