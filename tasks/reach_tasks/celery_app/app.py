"""Reach's Celery app. It shares a Redis and a process with the user's own app, and touches nothing of it."""

import sys
from functools import cached_property
from typing import Any

from celery import Celery
from celery.backends.redis import RedisBackend
from celery.loaders.app import AppLoader

from reach_tasks.celery_app import hooks
from reach_tasks.ledger import keys, location, open_ledger
from reach_tasks.settings import settings

hooks.check(hooks.PRODUCER)


class _Loader(AppLoader):  # type: ignore[misc]
    def read_configuration(self, env: str = "") -> None:
        """CELERY_CONFIG_MODULE is the user's."""

    def import_default_modules(self) -> Any:
        """Flower calls this before it listens."""
        if "flower.app" in sys.modules:
            hooks.check(hooks.FLOWER)
            from reach_tasks.celery_app import flower

            flower.adapt(self.app)
        return super().import_default_modules()


class ProducersBackend(RedisBackend):  # type: ignore[misc]
    """Writes results where a producer that has only Celery looks for them."""

    supports_native_join = False  # a group of Reach's tasks asks each of them

    def __init__(self, app: Celery, **_: Any) -> None:
        super().__init__(app=app, url="redis://")

    @property
    def client(self) -> Any:
        return open_ledger().server.client()

    def _get_task_meta_for(self, task_id: str) -> dict[str, Any]:
        """Flower would show a result to anyone who asks this app for it."""
        return {"status": "PENDING", "result": None}


class ReachCelery(Celery):  # type: ignore[misc]
    """Finds its Redis when first used, and in Reach's settings alone: CELERY_BROKER_URL is the user's."""

    def _connection(self, url: str | None, *args: Any, **options: Any) -> Any:
        url, tls = location.for_kombu()
        transport = {"client_name": location.connection_options().get("client_name")}
        if location.uses_sentinel():
            transport |= {"master_name": settings().sentinel_master, "sentinel_kwargs": location.sentinel_options()}
        return super()._connection(url, *args, **options | {"ssl": tls, "transport_options": transport})

    def _get_backend(self) -> RedisBackend:
        return ProducersBackend(self)

    @cached_property
    def Worker(self) -> Any:
        return self.subclass_with_self("reach_tasks.celery_app.worker:Worker")


app = ReachCelery(
    "reach",
    set_as_current=False,
    loader=_Loader,
    fixups=set(),
    include=["reach_tasks.celery_app.run_step", "reach_tasks.celery_app.submit_task"],
)
app.conf.update(
    task_default_queue=keys.CONTROL_QUEUE,
    task_ignore_result=True,
    task_publish_retry=False,
    # Its own events and remote control, so that neither app's Flower sees the other's workers.
    event_exchange="reach.events",
    event_queue_prefix="reach.events",
    control_exchange="reach",
    worker_send_task_events=True,
    worker_disable_rate_limits=True,
    worker_enable_prefetch_count_reduction=False,
    worker_cancel_long_running_tasks_on_connection_loss=True,  # it only affects late acks, and silences a warning
    worker_consumer="reach_tasks.celery_app.pool:Consumer",
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    broker_channel_error_retry=True,
    broker_transport_options={
        # Leases replace acks: kombu would hold a killed worker's messages for an hour, or repeat long calls.
        "ack_emulation": False,
        "socket_timeout": 5,
        "socket_connect_timeout": 1,
        "socket_keepalive": True,
        "health_check_interval": 15,
        "max_connections": 100_000,
    },
)


def run_celery_command(*words: str) -> None:
    """As `celery -A reach WORDS` would."""
    from celery.bin.celery import celery

    sys.argv = ["celery", "-A", "reach", *words]
    celery()
