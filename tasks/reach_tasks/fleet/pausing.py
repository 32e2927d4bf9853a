"""`reach pause` and `reach resume`. A pause is live state, so it makes no revision and outlasts any `apply`."""

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object
from reach_tasks.ledger import registry
from reach_tasks.ledger.scripts import Script
from reach_tasks.reports import overview

_pause = Script("pause")


def set_paused(agent_id: str, paused: bool, paused_before: int | None = None) -> Object:
    """Running attempts finish, and the sweeper moves or holds the rest. Gives the agent's row.

    With `paused_before`, a time on Redis's clock, nothing changes if a later pause is in force.
    """
    card = registry.fresh().card(agent_id)
    if _pause(agent=card.agent_id, paused=paused, paused_before=paused_before).get("refused"):
        raise ReachError("stale_revision", f"someone has paused {card.agent_id} since you looked, so it stays paused")
    return overview.agents([card])[0]
