"""Flower for Reach's Celery app, however it is started: on loopback, behind a login, and true to the ledger."""

import asyncio
import secrets
from functools import cache
from typing import Any

from flower.app import Flower
from flower.views import BaseHandler
from flower.views.monitor import Metrics
from tornado.ioloop import PeriodicCallback
from tornado.web import authenticated

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object
from reach_tasks.celery_app.lost_attempts import LostAttempts
from reach_tasks.ledger import open_ledger
from reach_tasks.settings import FLOWER_USER, settings

_LOOK_MS = 2000


@cache
def adapt(app: Any) -> None:
    """Flower has no hook between reading its options and listening, so this wraps the method that listens."""
    listen = Flower.start_http_server

    def start_http_server(flower: Any) -> Any:
        if flower.capp is app:
            try:
                open_ledger().server.client()
                _require_login(flower.options)
            except ReachError as error:
                raise SystemExit(f"Flower cannot start. {error}") from None
            flower.options.address = flower.options.address or "127.0.0.1"
            BaseHandler.get_broker = _Queues
            PeriodicCallback(LostAttempts(open_ledger(), flower.events.state).report, _LOOK_MS).start()
        return listen(flower)

    Flower.start_http_server = start_http_server


def _require_login(options: Any) -> None:
    """A login from Flower's own `--basic_auth` or `--auth` takes the place of Reach's."""
    Metrics.get = authenticated(Metrics.get)  # Flower leaves it open
    options.basic_auth = [login for login in options.basic_auth or () if login]
    if options.basic_auth or options.auth:
        return
    if configured := settings().flower_password:
        password = configured.get_secret_value()
    else:
        password = secrets.token_urlsafe(16)
        login = f"as {FLOWER_USER} with the password {password}"
        print(f"Sign in to Flower {login} (or set REACH_FLOWER_PASSWORD).", flush=True)
    if not password.isascii():
        raise ReachError("invalid_settings", "REACH_FLOWER_PASSWORD should be ASCII, which is all that Flower compares")
    options.basic_auth = [f"{FLOWER_USER}:{password}"]


class _Queues:
    """Flower's own client for its Broker page would lose most of what a Redis URL can say."""

    async def queues(self, names: list[str]) -> list[Object]:
        return [
            {"name": name, "messages": await asyncio.to_thread(open_ledger().agents.queue_length, name)}
            for name in names
        ]
