"""`reach pause` and `reach resume`. A pause is live state, so it makes no revision and outlasts any `apply`."""

from reach_routing.common.errors import ReachError
from reach_tasks.ledger import Ledger


def set_paused(ledger: Ledger, agent_id: str, paused: bool, paused_before: int | None = None) -> None:
    """Running attempts finish, and the sweeper moves or holds the rest.

    With `paused_before`, a time on Redis's clock, nothing changes if a later pause is in force.
    """
    card = ledger.fleet.fresh().card(agent_id)
    if not ledger.agents.set_paused(card.agent_id, paused, paused_before):
        raise ReachError("stale_revision", f"someone has paused {card.agent_id} since you looked, so it stays paused")
