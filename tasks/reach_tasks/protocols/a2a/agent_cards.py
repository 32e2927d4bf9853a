"""Finding an A2A agent's card, and the best of the interfaces on it."""

from dataclasses import replace
from urllib.parse import urljoin, urlsplit

from a2a.client.card_resolver import parse_agent_card
from a2a.types import AgentCard, AgentInterface
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH, VERSION_HEADER
from google.protobuf.json_format import ParseError

from reach_routing.fleet.discovery import printable
from reach_routing.model import outcomes
from reach_tasks.protocols.a2a.wire import Interface, exchange
from reach_tasks.protocols.call import AgentRequest, Failed

#: Versions and bindings, best first.
SPOKEN = (("1.0", "JSONRPC"), ("1.0", "HTTP+JSON"), ("0.3", "JSONRPC"))


def fetch_card(outgoing: AgentRequest) -> AgentCard:
    """The endpoint may be the card's own URL, the URL that the card is under, or any URL of the same site."""
    endpoint = urlsplit(outgoing.card.endpoint or "")
    under = endpoint._replace(path=endpoint.path.rstrip("/") + AGENT_CARD_WELL_KNOWN_PATH).geturl()
    at_root = endpoint._replace(path=AGENT_CARD_WELL_KNOWN_PATH).geturl()
    first, second = (endpoint.geturl(),) * 2 if endpoint.path.endswith(".json") else (under, at_root)
    headers = {VERSION_HEADER: SPOKEN[0][0], "Accept": "application/json"}
    try:
        try:
            found = exchange(outgoing, first, headers)
        except Failed as failed:
            if second == first or failed.outcome.code != "agent_failed":
                raise
            found = exchange(outgoing, second, headers)
        return parse_agent_card(found)
    except Failed as failed:
        raise Failed(replace(failed.outcome, cause=f"its agent card: {failed.outcome.cause}")) from None
    except (ParseError, ValueError, TypeError, RecursionError) as error:
        raise Failed(outcomes.invalid(f"its agent card is not valid: {printable(str(error), 200)}")) from None


def best_interface(card: AgentCard, endpoint: str) -> tuple[Interface, list[str]]:
    """Calls carry secrets and params, so they go to the endpoint's origin, whatever origin the agent names."""
    offered = card.supported_interfaces
    usable = [each for spoken in SPOKEN for each in offered if (_version(each), each.protocol_binding) == spoken]
    if not usable:
        theirs = ", ".join(f"{each.protocol_version} over {each.protocol_binding}" for each in offered[:5])
        ours = ", ".join(" over ".join(each) for each in SPOKEN)
        said = f"it speaks A2A {printable(theirs, 200)}" if theirs else "its agent card names no interface"
        raise Failed(outcomes.invalid(f"{said}; Reach speaks {ours}"))
    best = usable[0]
    try:
        ours_at, named = urlsplit(endpoint), urlsplit(urljoin(endpoint, best.url))
        if not (best.url.isprintable() and len(best.url) <= 2048):
            raise ValueError
    except ValueError:
        raise Failed(outcomes.invalid("the URL on its agent card is not one")) from None
    url = named._replace(scheme=ours_at.scheme, netloc=ours_at.netloc).geturl()
    warnings = [f"its agent card names {best.url[:200]}, on another origin; Reach calls {url[:200]}"]
    interface = Interface(url, _version(best), best.protocol_binding, best.tenant, card.capabilities.streaming)
    return interface, warnings if url != named.geturl() else []


def _version(interface: AgentInterface) -> str:
    return ".".join(interface.protocol_version.split(".")[:2]) or "1.0"
