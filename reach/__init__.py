"""Agent-Reach: say what you need, and the right agent does it.

Names are imported when first used, so an agent's process loads no Celery and a producer no web framework.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reach.client import AsyncReachClient, ReachClient
    from reach.reading import get_task
    from reach_routing.common.errors import ReachError
    from reach_routing.model.documents import TaskDocument
    from reach_routing.workflows.submissions import SubmitOptions, TaskRequest
    from reach_tasks.agents.agent import Agent, Context, Final, NeedHandover, Retryable, Throttled, tool
    from reach_tasks.agents.model_clients import async_model_client, model_client
    from reach_tasks.celery_app.app import app
    from reach_tasks.celery_app.step import step
    from reach_tasks.celery_app.submit_task import submit_task
    from reach_tasks.celery_app.task_result import TaskResult, get_all
    from reach_tasks.files.file import File

__all__ = [
    "Agent",
    "AsyncReachClient",
    "Context",
    "File",
    "Final",
    "NeedHandover",
    "ReachClient",
    "ReachError",
    "Retryable",
    "SubmitOptions",
    "TaskDocument",
    "TaskRequest",
    "TaskResult",
    "Throttled",
    "app",
    "async_model_client",
    "get_all",
    "get_task",
    "model_client",
    "step",
    "submit_task",
    "tool",
]

_HOMES = {
    "AsyncReachClient": "reach.client",
    "File": "reach_tasks.files.file",
    "ReachClient": "reach.client",
    "ReachError": "reach_routing.common.errors",
    "SubmitOptions": "reach_routing.workflows.submissions",
    "TaskDocument": "reach_routing.model.documents",
    "TaskRequest": "reach_routing.workflows.submissions",
    "TaskResult": "reach_tasks.celery_app.task_result",
    "app": "reach_tasks.celery_app.app",
    "async_model_client": "reach_tasks.agents.model_clients",
    "get_all": "reach_tasks.celery_app.task_result",
    "get_task": "reach.reading",
    "model_client": "reach_tasks.agents.model_clients",
    "step": "reach_tasks.celery_app.step",
    "submit_task": "reach_tasks.celery_app.submit_task",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'reach' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_HOMES.get(name, "reach_tasks.agents.agent")), name)
    return value
