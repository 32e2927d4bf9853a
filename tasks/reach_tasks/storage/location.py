"""Where Redis is: what REACH_REDIS_URL says."""

from typing import Any
from urllib.parse import urlsplit

from redis.connection import parse_url

from reach_routing.errors import ReachError, StoreUnavailable
from reach_tasks.settings import settings


def url() -> str:
    if not (secret := settings().redis_url):
        advice = "run `reach up` in this folder for a local one, or set REACH_REDIS_URL=redis://HOST:6379/0"
        raise StoreUnavailable(message=f"no Redis is configured: {advice}")
    return secret.get_secret_value().strip()


def uses_sentinel() -> bool:
    return url().startswith("sentinel://")


def address() -> str:
    """Where Redis is, without the password."""
    return ", ".join(urlsplit(each).netloc.rpartition("@")[2] for each in url().split(";"))


def connection_options() -> dict[str, Any]:
    """What the URL says: host, port, credentials, database and TLS."""
    first = url().split(";")[0]
    try:
        if not first.startswith(("redis://", "rediss://", "sentinel://")):
            raise ValueError
        options: dict[str, Any] = parse_url(first.replace("sentinel://", "redis://", 1))
        if "host" not in options:
            raise ValueError
    except ValueError:
        cause = "should look like redis://:PASSWORD@HOST:6379/0 (or rediss://, or sentinel://)"
        raise ReachError("invalid_settings", f"REACH_REDIS_URL {cause}, with the password percent-encoded") from None
    if "ssl_cert_reqs" in options:  # Celery's users write CERT_REQUIRED
        options["ssl_cert_reqs"] = options["ssl_cert_reqs"].lower().removeprefix("cert_")
    return options


def sentinel_options() -> dict[str, Any]:
    password = settings().sentinel_password
    return {"password": password and password.get_secret_value(), "socket_timeout": 0.5, "socket_connect_timeout": 0.5}


def sentinel_addresses() -> list[tuple[str, int]]:
    return [(each.hostname or "", each.port or 26379) for each in map(urlsplit, url().split(";"))]
