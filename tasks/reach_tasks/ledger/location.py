"""Where Redis is: what REACH_REDIS_URL says."""

from typing import Any
from urllib.parse import quote, urlsplit

from redis import RedisError
from redis.connection import Connection, SSLConnection, parse_url

from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_tasks.settings import settings

_PORT = 6379
#: How these begin, a URL's options tune a client. Reach's promises rest on its own choices, so it leaves them out.
_TUNING = (
    *("socket_", "timeout", "retry", "health_check_interval", "max_connections"),
    *("protocol", "decode_responses", "encoding", "legacy_responses"),
)


def url() -> str:
    if not (secret := settings().redis_url):
        advice = "run `reach up` in this folder for a local one, or set REACH_REDIS_URL=redis://HOST:6379/0"
        raise StoreUnavailable(message=f"no Redis is configured: {advice}")
    return secret.get_secret_value().strip()


def uses_sentinel() -> bool:
    return url().lower().startswith("sentinel://")


def address() -> str:
    """Where Redis is, without the password."""
    found = connection_options()
    places = sentinel_addresses() if uses_sentinel() else [(found.get("host", ""), found.get("port", _PORT))]
    return found.get("path") or ", ".join(_netloc(host, port) for host, port in places)


def _netloc(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def connection_options() -> dict[str, Any]:
    """What the URL says, as redis-py reads it: host and port or socket, credentials, database and TLS."""
    first = "redis" + url().split(";")[0][len("sentinel") :] if uses_sentinel() else url()
    try:
        options: dict[str, Any] = parse_url(first)
        parts = urlsplit(first)
        if parts.scheme != "unix":
            if "@" in parts.path + parts.fragment:  # a password ended the host's part early
                raise ValueError
            options.setdefault("host", "localhost")
        elif "path" not in options:
            raise ValueError
    except ValueError:
        cause = "should look like redis://:PASSWORD@HOST:6379/0 (or rediss://, unix://, sentinel://)"
        raise ReachError("invalid_settings", f"REACH_REDIS_URL {cause}, with the password percent-encoded") from None
    if "ssl_cert_reqs" in options:  # Celery's users write CERT_REQUIRED
        options["ssl_cert_reqs"] = options["ssl_cert_reqs"].lower().removeprefix("cert_")
    options = {name: value for name, value in options.items() if not name.startswith(_TUNING)}
    try:
        rest = dict(options)
        rest.pop("connection_class", Connection)(**rest)  # it does not connect
    except (TypeError, ValueError, RedisError) as error:
        raise ReachError("invalid_settings", f"REACH_REDIS_URL has an option that redis-py refuses: {error}") from None
    return options


def for_kombu() -> tuple[str, dict[str, Any] | None]:
    """The same Redis, as a URL and TLS options. kombu reads a URL's query differently from redis-py."""
    found = connection_options()
    user, password = (quote(found.get(name, ""), safe="") for name in ("username", "password"))
    login, db = f"{user}:{password}@" if user or password else "", found.get("db", 0)
    if "path" in found:
        return f"redis+socket://{login}{quote(found['path'])}?virtual_host={db}", None
    if uses_sentinel():
        return ";".join(f"sentinel://{login}{_netloc(*each)}/{db}" for each in sentinel_addresses()), None
    place = f"{login}{_netloc(found['host'], found.get('port', _PORT))}/{db}"
    if found.get("connection_class") is not SSLConnection:
        return f"redis://{place}", None
    tls = {name: value for name, value in found.items() if name.startswith("ssl_")}
    return f"rediss://{place}", {"ssl_cert_reqs": "required"} | tls


def sentinel_options() -> dict[str, Any]:
    password = settings().sentinel_password
    return {"password": password and password.get_secret_value(), "socket_timeout": 0.5, "socket_connect_timeout": 0.5}


def sentinel_addresses() -> list[tuple[str, int]]:
    return [(each.hostname or "", each.port or 26379) for each in map(urlsplit, url().split(";"))]
