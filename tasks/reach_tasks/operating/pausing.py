"""`reach pause` and `reach resume`. A pause is live state, so it makes no revision and outlasts any `apply`."""

from reach_routing.payload import Object
from reach_tasks.operating import overview
from reach_tasks.storage import registry
from reach_tasks.storage.scripts import Script

_pause = Script("pause")


def set_paused(agent_id: str, paused: bool) -> Object:
    """Running attempts finish, and the sweeper moves or holds the rest. Gives the agent's row."""
    card = registry.fresh().card(agent_id)
    _pause(agent=card.agent_id, paused=paused)
    return overview.agents([card])[0]
