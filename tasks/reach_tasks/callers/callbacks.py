"""Where a `callback_url` may point: anywhere public, and only those private places that a setting lists."""

import ipaddress
import socket
from contextlib import suppress
from urllib.parse import urlsplit

import ssrfguard

from reach_routing.errors import ReachError
from reach_tasks.settings import settings

PRIVATE = "callback_url names a private address, which REACH_CALLBACK_ALLOW does not list"


def policy(url: str) -> ssrfguard.Policy:
    """The guard checks the address that it connects to, so a name cannot be rebound after the check."""
    parts, networks = urlsplit(url), []
    for entry in filter(None, (each.strip().lower() for each in settings().callback_allow.split(","))):
        try:
            networks.append(ipaddress.ip_network(entry, strict=False))
        except ValueError:
            if entry == parts.hostname:
                with suppress(OSError):
                    networks += [ipaddress.ip_network(found[4][0]) for found in socket.getaddrinfo(entry, None)]
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return ssrfguard.Policy(allowed_networks=tuple(networks), allowed_ports=frozenset({port}))


def check(url: str) -> None:
    """Refuse what is plainly private, without a DNS query."""
    try:
        policy(url).check_url(url)
    except ssrfguard.SSRFGuardError:
        raise ReachError("invalid_params", PRIVATE) from None
