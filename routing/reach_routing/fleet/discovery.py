"""From what a server says it offers to the capabilities on its card. All that it says is data, and none is trusted."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from unicodedata import category

from reach_routing.common.errors import Mistake, ReachError, suggest
from reach_routing.common.fields import matches
from reach_routing.common.limits import Limits
from reach_routing.common.payload import Object, dumps, encode
from reach_routing.fleet import foreign_schemas
from reach_routing.model.cards import Capability, Card
from reach_routing.model.catalog import Catalog
from reach_routing.model.schemas import DRAFT

MOST_CAPABILITIES = 500
#: One server must not fill the fleet.
MOST_BYTES = 1024 * 1024
_LONGEST_DESCRIPTION, _LONGEST_EXAMPLE, _MOST_EXAMPLES, _MOST_WARNINGS = 2000, 500, 20, 50
_SCHEMA_LIMITS = Limits(max_payload_bytes=64 * 1024)


@dataclass(kw_only=True)
class Listed:
    """A tool or a skill, as its server describes it."""

    name: str
    description: str = ""
    examples: list[str] = field(default_factory=list)
    input_schema: Object | None = None
    output_schema: Object | None = None
    at_most_once: bool = False


@dataclass
class Listing:
    entries: list[Listed] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def printable(text: str, most: int) -> str:
    """Remote text reaches terminals and prompts, so it loses control characters and invisible tags."""
    return "".join(char for char in text[:most] if category(char)[0] != "C" or char in "\n\t\u200c\u200d")


def left_out(name: object, cause: str) -> str:
    return f"{repr(name)[:80]} is left out: {printable(cause, 300)}"


def take(card: Card, listing: Listing, catalog: Catalog, *, unattended: bool = False) -> tuple[Card, list[str]]:
    """`card` with what its server lists, and a warning for each entry that is left out or is gone.

    `catalog` has the card as it was, and the routes and aliases that must still hold.
    """
    before = {each.name: each for each in known(card, catalog) or ()}
    objection = _objections(card, catalog, before, unattended)
    renamed = {each.remote_name: each.name for each in card.capabilities if each.remote_name}
    holders = {each.remote_name for each in before.values()}
    found, warnings, room = dict[str, Capability](), list(listing.warnings), MOST_BYTES

    def precedence(entry: Listed) -> tuple[bool, bool, str]:
        """Of two names that differ only in case, the one in use keeps the capability, else the one in lower case."""
        return entry.name not in renamed, entry.name not in holders, entry.name.swapcase()

    for entry in sorted(listing.entries, key=precedence):
        if not _is_wanted(card, own_name := renamed.get(entry.name, entry.name)):
            continue
        try:
            capability, remarks = _capability(entry, own_name)
            name, size = capability.name, len(dumps(capability.written()).encode())
            if name in found:
                raise Mistake((), f"{found[name].remote_name} has the same name, since letter case is ignored")
            if cause := objection(name):
                raise Mistake((), cause)
            if len(found) == MOST_CAPABILITIES or size > room:
                raise Mistake((), f"one agent lists at most {MOST_CAPABILITIES} capabilities, in {MOST_BYTES:,} bytes")
        except Mistake as mistake:
            warnings.append(left_out(entry.name, str(mistake)))
        else:
            # A schema whose keys only come in another order is no change.
            found[name] = before[name] if before.get(name) == capability else capability
            room -= size
            warnings += [f"{entry.name!r}: {printable(each, 300)}" for each in remarks]
    warnings = warnings[:_MOST_WARNINGS] + ["and more are left out"] * (len(warnings) > _MOST_WARNINGS)
    for name in sorted(_relied_on(card, catalog) & before.keys() - found.keys()):
        found[name] = before[name]
        warnings.append(f"{name} is no longer offered, and stays on the card while the card or a route names it")
    if not unattended:
        _check_written(card, found.keys(), warnings)
    return card.model_copy(update={"discovered": [found[name] for name in sorted(found)]}), warnings


def known(card: Card, catalog: Catalog) -> list[Capability] | None:
    """The stored list of capabilities, if it came from the same protocol and endpoint."""
    old = catalog.cards.get(card.agent_id)
    return old.discovered if old and (old.protocol, old.endpoint) == (card.protocol, card.endpoint) else None


def keep(card: Card, discovered: list[Capability]) -> Card:
    """`card` with a list that is already in hand, while its server cannot be asked."""
    return card.model_copy(update={"discovered": [each for each in discovered if _is_wanted(card, each.name)]})


def confined(new: Card, old: Card, offers: Collection[str] | None) -> Card:
    """Limits a self-registered card, so that discovery never adds a capability that its token may not offer."""
    if not new.is_discovered:
        return new
    allowed = [each.name for each in old.capabilities] if offers is None else list(offers)
    for pattern in new.only or ():
        if pattern not in allowed and (set(pattern) & set("*?[") or not matches(pattern, allowed)):
            raise ReachError("permission_denied", f"{new.agent_id} may not offer {pattern}; see its token's --offers")
    settled = {each.name for each in new.capabilities} | {c.name for c in old.discovered or () if c.at_most_once}
    marked = [c.name for c in old.capabilities if c.at_most_once and c.name not in settled and matches(c.name, allowed)]
    capabilities = [*new.capabilities, *(Capability(name=name, at_most_once=True) for name in marked)]
    only = allowed if new.only is None else new.only
    return new.model_copy(update={"only": only, "capabilities": capabilities, "discovered": None})


def _capability(entry: Listed, name: str) -> tuple[Capability, list[str]]:
    remarks: list[str] = []
    fields = {
        "description": printable(entry.description, _LONGEST_DESCRIPTION),
        "examples": [printable(each, _LONGEST_EXAMPLE) for each in entry.examples[:_MOST_EXAMPLES]],
        "input_schema": _schema(entry.input_schema, "input_schema", remarks),
        "output_schema": _schema(entry.output_schema, "output_schema", remarks),
        "at_most_once": entry.at_most_once,
    }
    try:
        named = Capability.read({"name": name, "remote_name": entry.name})
    except Mistake:
        raise Mistake((), "its name cannot be a capability's; give it one on the card, with `remote_name`") from None
    return Capability.read(named.written() | {key: value for key, value in fields.items() if value}), remarks


def _schema(given: Object | None, name: str, remarks: list[str]) -> Object | None:
    if given is None:
        return None
    if given.get("type") != "object":  # it must not be taken for the short form
        given = {"$schema": DRAFT} | given
    try:
        encode(given, name, _SCHEMA_LIMITS)
    except ReachError as error:
        cause = "is too large, or too deeply nested" if error.code == "too_large" else "is not JSON"
        if name == "input_schema":
            raise Mistake((name,), cause) from None
        remarks.append(f"its {name} {cause}, so Reach does not check it")
        return None
    schema, dropped = foreign_schemas.usable(given)
    if dropped:
        remarks.append(f"Reach cannot read part of its {name}, and leaves that to the server: {', '.join(dropped)}")
    return schema


def _objections(card: Card, catalog: Catalog, before: Collection[str], unattended: bool) -> Callable[[str], str | None]:
    peers, written = catalog.peers(card.agent_id), {each.name for each in card.capabilities}

    def objection(name: str) -> str | None:
        others = {
            agent_id: offer for agent_id, offer in catalog.offers.get(name, {}).items() if agent_id != card.agent_id
        }
        if name.startswith("reach."):
            return "names that start with `reach.` are reserved"
        if name in before or name in written:
            return None
        if name in catalog.fleet.aliases:
            return f"{name} is an alias in this fleet"
        if owner := next((agent_id for agent_id, offer in others.items() if offer.capability.exclusive), None):
            return f"{name} is exclusive to {owner}"
        # A server must not draw off an unrelated agent's tasks just by listing its capability.
        if unattended and (strangers := others.keys() - peers):
            return f"{min(strangers)} offers {name} already; to offer it too, name it under this card's `capabilities`"
        return None

    return objection


def _relied_on(card: Card, catalog: Catalog) -> set[str]:
    routed = {name for name, routes in catalog.routes.items() if any(card.agent_id in r.agents for _, r in routes)}
    return routed | {name for each in card.capabilities for name in (each.name, each.fallback) if name}


def _check_written(card: Card, found: Collection[str], warnings: list[str]) -> None:
    for index, each in enumerate(card.capabilities):
        if each.name not in found:
            wanted = each.remote_name or each.name
            why = next((f"; {text}" for text in warnings if text.lower().startswith(repr(wanted).lower())), None)
            raise Mistake(
                ("capabilities", index), f"{card.agent_id} does not offer {wanted}{why or suggest(wanted, found)}"
            )


def _is_wanted(card: Card, name: str) -> bool:
    return card.only is None or matches(name, [*card.only, *(each.name for each in card.capabilities)])
