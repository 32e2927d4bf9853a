"""Where a `callback_url` may point: anywhere public, and only those private places that a setting lists."""

import ipaddress
import socket
from contextlib import suppress
from urllib.parse import urlsplit

import httpx
import ssrfguard
from ssrfguard.httpx import AsyncSafeTransport

from reach_routing.common.errors import ReachError
from reach_tasks.network import proxy_for, tls
from reach_tasks.settings import settings

PRIVATE = "callback_url names a private address, which REACH_CALLBACK_ALLOW does not list"


def _allowed() -> list[str]:
    return [entry for each in settings().callback_allow.split(",") if (entry := each.strip().lower())]


def policy(url: str) -> ssrfguard.Policy:
    """The guard checks the address that it connects to, so a name cannot be rebound after the check."""
    parts, networks = urlsplit(url), []
    for entry in _allowed():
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


def route(url: str) -> tuple[httpx.AsyncBaseTransport, str]:
    """The transport for a callback, and the URL to ask it for. Raises SSRFGuardError or OSError, as a request may."""
    guard, target = policy(url), httpx.URL(url)
    if not (proxy := proxy_for(target)):
        return AsyncSafeTransport(policy=guard, verify=tls()), url
    checked = guard.check_url(url)
    if target.host not in _allowed():
        # The proxy would look the name up again, and might be told a private address. Over TLS that server would
        # have no certificate for the name. Without TLS, the proxy is given the address that was checked.
        addresses = ssrfguard.resolve(checked, policy=guard)
        if target.scheme == "http":
            target = target.copy_with(host=str(min(addresses, key=lambda each: each.ip.version).ip))
    return httpx.AsyncHTTPTransport(verify=tls(), proxy=proxy), str(target)
