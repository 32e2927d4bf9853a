"""What this package takes from Celery, kombu and Flower beyond their documented interfaces.

A release that dropped one of these would silently ignore its override. So each is looked for at start.
"""

from collections.abc import Iterable
from importlib import import_module
from importlib.metadata import version
from operator import attrgetter

from reach_routing.common.errors import ReachError

PRODUCER = (
    "celery:Celery._connection",
    "celery:Celery._get_backend",
    "celery.backends.redis:RedisBackend._get_task_meta_for",
    "celery.result:AsyncResult._get_task_meta",
    "celery.result:AsyncResult._maybe_reraise_parent_error",
)
WORKER = (
    "celery.backends.base:Backend._fail_chain",
    "celery.concurrency.base:BasePool._get_info",
    "celery.concurrency.base:apply_target",
    "celery.worker.consumer:Consumer._flush_events",
    "celery.worker.consumer:Consumer.create_task_handler",
    "celery.worker.consumer:Consumer.ensure_connected",
    "celery.worker.consumer:Consumer.on_ready",
    "celery.worker.consumer:Consumer.on_send_event_buffered",
    "celery.worker.request:Request._args",
    "celery.worker.request:Request._argsrepr",
    "celery.worker.request:Request._kwargs",
    "celery.worker.request:Request._kwargsrepr",
    "celery.worker.request:Request._type",
    "celery.worker.request:Request.acknowledge",
    "kombu.transport.redis:Channel.Message",
    "kombu.transport.redis:QoS.can_consume",
)
FLOWER = (
    "flower.app:Flower.start_http_server",
    "flower.views:BaseHandler.get_broker",
    "flower.views.monitor:Metrics.get",
)


def check(hooks: Iterable[str]) -> None:
    for hook in hooks:
        module, _, name = hook.partition(":")
        try:
            attrgetter(name)(import_module(module))
        except (ImportError, AttributeError):
            package = module.partition(".")[0]
            cause = f"{package} {version(package)} lacks {module}.{name}, which Reach relies on"
            raise ReachError("not_installed", f"{cause}; install a version that Reach's requirements allow") from None
