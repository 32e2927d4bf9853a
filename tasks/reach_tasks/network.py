"""What every outgoing HTTP request shares: its User-Agent, its proxy, and the certificates that it trusts."""

import ssl
from contextlib import suppress
from functools import cache
from importlib.metadata import version

import httpx
from httpx._utils import URLPattern, get_environment_proxies  # httpx applies these only within a client

from reach_routing.common.errors import ReachError

USER_AGENT = f"agent-reach/{version('agent-reach-celery')}"
_MOST_FILES = 65_536
_NEVER_PROXIED = ("localhost", "127.0.0.1", "::1")


@cache
def tls() -> ssl.SSLContext:
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise ReachError("invalid_settings", f"SSL_CERT_FILE should name a file of PEM certificates: {error}") from None


def proxy_for(url: httpx.URL | str) -> str | None:
    """The proxy that httpx would take from the environment, except for this machine's own names."""
    url = httpx.URL(url)
    if url.host in _NEVER_PROXIED:
        return None
    rules = {}
    for pattern, proxy in get_environment_proxies().items():
        with suppress(httpx.InvalidURL):  # such as an IPv6 network in NO_PROXY, which was meant for another program
            rules[URLPattern(pattern)] = proxy
    proxy = next((rules[pattern] for pattern in sorted(rules) if pattern.matches(url)), None)
    try:
        if proxy:
            httpx.Proxy(proxy)
    except (ValueError, httpx.InvalidURL):  # their text would show the proxy's password
        cause = "HTTP_PROXY, HTTPS_PROXY and ALL_PROXY should look like http://HOST:3128 (or https://, or socks5://)"
        raise ReachError("invalid_settings", cause) from None
    return proxy


def allow_many_sockets() -> None:
    """Each call or waiting client is an open file, and a shell often allows only 1,024 or 256."""
    import resource

    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS refuses more than its own hidden limit
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, min(most, _MOST_FILES)), most))
