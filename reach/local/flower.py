"""Flower, on loopback and behind a password."""

import os
import secrets
import sys

from reach.local.listening import listen
from reach_tasks.settings import settings
from reach_tasks.storage import registry

USER = "reach"


def run(host: str, port: int) -> None:
    from celery.bin.celery import celery
    from flower.views.monitor import Metrics
    from tornado.web import authenticated

    registry.fresh()
    listen(host, port).close()
    if configured := settings().flower_password:
        password = configured.get_secret_value()
    else:
        password = secrets.token_urlsafe(16)
        print(f"Sign in to Flower as {USER} with the password {password} (or set REACH_FLOWER_PASSWORD).", flush=True)
    os.environ["FLOWER_BASIC_AUTH"] = f"{USER}:{password}"
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    Metrics.get = authenticated(Metrics.get)  # Flower leaves it open
    sys.argv = ["celery", "-A", "reach", "flower", f"--address={host}", f"--port={port}", "--purge-offline-workers=300"]
    celery()
