"""`reach worker --agent ID --mcp COMMAND`: start a stdio MCP server, register its tools, and serve them."""

import os
import shlex
from typing import TYPE_CHECKING, cast

from reach.local.pools import run_pools
from reach_routing.common.errors import Mistake, ReachError
from reach_routing.fleet.checks import check_card
from reach_routing.model.cards import SECRET_PREFIX, Card
from reach_tasks.fleet import changing
from reach_tasks.fleet.survey import NoListing, ask
from reach_tasks.ledger import Ledger, open_ledger
from reach_tasks.protocols import protocol
from reach_tasks.settings import agent_secret, local_author
from reach_tasks.telemetry.logs import log, start_logging

if TYPE_CHECKING:
    from reach_tasks.protocols.mcp import Adapter

#: A stdio server is written for one caller. The reference memory server loses most of the writes that it gets at once.
_DEFAULT_SLOTS = 1


def run(agent_id: str, command_line: str, variables: list[str], concurrency: int | None) -> None:
    adapter = cast("Adapter", protocol("mcp"))  # says how to install the extra, if the next import would fail
    from reach_tasks.protocols.mcp.stdio import Command

    command, ledger = Command(_words(command_line), dict(map(_variable, variables))), open_ledger()
    start_logging()
    try:
        adapter.start(card := _card(ledger, agent_id), command)
        if isinstance(no_listing := ask(card), NoListing):
            raise ReachError("invalid_agent", f"{agent_id}: {no_listing.cause}")
        change = changing.register(ledger, _card(ledger, agent_id), local_author())  # a start can take minutes
    except Mistake as mistake:
        raise ReachError(mistake.code or "invalid_agent", f"{agent_id}: {mistake}") from None
    for warning in change.warnings:
        log.warning("its capabilities are not as its server has them", agent_id=agent_id, cause=warning)
    run_pools([card.agent_id], concurrency or _DEFAULT_SLOTS)


def _card(ledger: Ledger, agent_id: str) -> Card:
    """The agent's stored card, with its operator's settings, or else a new one."""
    check_card(new := Card.read({"agent_id": agent_id, "protocol": "mcp", "stdio": True}))
    card = next((each for each in ledger.fleet.fresh().fleet.agents if each.agent_id == new.agent_id), new)
    if not card.stdio:
        advice = "choose another id, or apply a card for it with `protocol: mcp`, `stdio: true` and no endpoint"
        raise ReachError("invalid_agent", f"{agent_id} is already an agent of another kind; {advice}")
    return card


def _words(command_line: str) -> list[str]:
    try:
        words = shlex.split(command_line)
    except ValueError as error:
        raise ReachError("invalid_params", f"--mcp: {str(error).lower()}") from None
    if not words:
        raise ReachError("invalid_params", "--mcp: the command is empty")
    return [os.path.expanduser(word) for word in words]  # noqa: PTH111  (a Path would rewrite URLs)


def _variable(given: str) -> tuple[str, str]:
    name, has_value, written = given.partition("=")
    if not name.isidentifier():
        raise ReachError("invalid_params", "--env: should be NAME or NAME=VALUE")
    if name.upper().startswith("REACH_") and not name.startswith(SECRET_PREFIX):
        raise ReachError("invalid_params", f"--env: {name} is Reach's own, and a server gets none of those")
    if (value := written if has_value else agent_secret(name)) is None:
        raise ReachError("invalid_params", f"--env: {name} is not set, in the environment or in .env")
    return name, value
