"""Finding an A2A agent's card, and the best of the interfaces on it."""

from dataclasses import replace
from urllib.parse import urljoin, urlsplit

from a2a.client.card_resolver import parse_agent_card
from a2a.types import AgentCard, AgentInterface
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH, VERSION_HEADER
from google.protobuf.json_format import ParseError

from reach_routing.common.payload import Object
from reach_routing.fleet.discovery import printable
from reach_routing.model import outcomes
from reach_tasks.protocols.a2a.wire import Interface, exchange
from reach_tasks.protocols.call import AgentRequest, Failed

#: Versions and bindings, best first.
SPOKEN = (("1.0", "JSONRPC"), ("1.0", "HTTP+JSON"), ("0.3", "JSONRPC"), ("0.3", "HTTP+JSON"))
#: Other spellings that cards use. 0.3 changed none of the 0.2 messages that Reach uses.
_SAME_VERSION = {"": "1.0", "1": "1.0", "0.2": "0.3"}
_SAME_BINDING = {"": "JSONRPC", "JSON-RPC": "JSONRPC", "REST": "HTTP+JSON"}
#: The second is from before 0.3.
_CARD_PATHS = (AGENT_CARD_WELL_KNOWN_PATH, "/.well-known/agent.json")


def fetch_card(outgoing: AgentRequest) -> AgentCard:
    try:
        return parse_agent_card(_first_found(outgoing))
    except Failed as failed:
        raise Failed(replace(failed.outcome, cause=f"its agent card: {failed.outcome.cause}")) from None
    except (ParseError, ValueError, TypeError, RecursionError) as error:
        raise Failed(outcomes.invalid(f"its agent card is not valid: {printable(str(error), 200)}")) from None


def _first_found(outgoing: AgentRequest) -> Object:
    """The endpoint may be the card's own URL, the URL that the card is under, or any URL of the same site."""
    endpoint = urlsplit(outgoing.card.endpoint or "")
    paths = [folder + path for folder in (endpoint.path.rstrip("/"), "") for path in _CARD_PATHS]
    headers, failures = {VERSION_HEADER: SPOKEN[0][0], "Accept": "application/json"}, []
    for path in [endpoint.path] if endpoint.path.endswith(".json") else dict.fromkeys(paths):
        try:
            return exchange(outgoing, endpoint._replace(path=path).geturl(), headers)
        except Failed as failed:
            # Many a site answers an unknown path with its home page. An outage says nothing of where the card is.
            if failed.outcome.code not in ("agent_failed", "invalid_result"):
                raise
            failures.append(failed)
    raise next((each for each in failures if "HTTP 404" not in each.outcome.cause), failures[0])


def best_interface(card: AgentCard, endpoint: str) -> tuple[Interface, list[str]]:
    """Calls carry secrets and params, so they go to the endpoint's origin, whatever origin the agent names."""
    offered = card.supported_interfaces
    usable = [each for spoken in SPOKEN for each in offered if _spoken(each) == spoken]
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
    interface = Interface(url, *_spoken(best), best.tenant, card.capabilities.streaming)
    return interface, warnings if url != named.geturl() else []


def _spoken(interface: AgentInterface) -> tuple[str, str]:
    version = ".".join(interface.protocol_version.removeprefix("v").split(".")[:2])
    binding = interface.protocol_binding.upper()
    return _SAME_VERSION.get(version, version), _SAME_BINDING.get(binding, binding)
