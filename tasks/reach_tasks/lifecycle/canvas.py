"""A step's Celery message: its ids, and the chain or chord that carries the work on.

The ledger pushes this text in the same script that records the step as queued, so a step is never
recorded without being sent. The layout is Celery's message protocol 2 inside kombu's Redis envelope.
"""

import os
from base64 import b64encode

from pydantic_core import to_json

from reach_routing.common.payload import Object
from reach_routing.model.orders import Queue
from reach_routing.model.plans import Plan, is_item_or_round, parent_of, sibling
from reach_tasks.ledger import keys

RUN_STEP = "reach.run_step"
#: A message holds at most this many later links; the ledger starts the next stretch of a longer run.
LONGEST_CHAIN = 8


def link(task_id: str, step_id: str, *, fork: bool = False) -> Object:
    """A Celery signature for a step, or with `fork`, for all the steps that depend on it.

    It is immutable because results travel through the ledger, never in a message.
    """
    return {
        "task": RUN_STEP,
        "args": (task_id, step_id),
        "kwargs": {"fork": True} if fork else {},
        "options": {},
        "subtask_type": None,
        "immutable": True,
    }


def followers(plan: Plan, step_id: str) -> list[str]:
    """The steps that the canvas starts when this one succeeds: its dependents, else the step that gathers it."""
    dependents = [] if is_item_or_round(step_id) else [sibling(step_id, name) for name in plan.node(step_id).dependents]
    return dependents or [each for each in (parent_of(step_id),) if each]


def chain_after(plan: Plan, step_id: str) -> list[str]:
    """The steps that follow this one in a line, each waiting for nothing else."""
    line: list[str] = []
    node = plan.node(step_id)
    while len(line) < LONGEST_CHAIN and len(node.dependents) == 1 and not is_item_or_round(step_id):
        following = sibling(step_id, node.dependents[0])
        node = plan.node(following)
        if len(node.spec.depends_on) > 1:
            break
        line.append(following)
    return line


def message(
    task_id: str, plan: Plan, order: Queue, chain: list[Object] | None = None, parent_id: str | None = None
) -> str:
    """The step's Celery message. `chain` is the rest of the chain that led here; its last link runs next."""
    chain = chain or [link(task_id, each) for each in reversed(chain_after(plan, order.step))] or None
    following = [] if chain else followers(plan, order.step)
    join = following[0] if len(following) == 1 else None
    fork = [link(task_id, order.step, fork=True)] if len(following) > 1 else None
    args, celery_id = (task_id, order.step), os.urandom(16).hex()
    body: object = (
        args,
        {},
        {"callbacks": fork, "errbacks": None, "chain": chain, "chord": join and link(task_id, join)},
    )
    headers = {
        "lang": "py",
        "task": RUN_STEP,
        "id": celery_id,
        "shadow": f"{order.agent}: {order.capability}",
        "root_id": task_id,
        "parent_id": parent_id,
        "group": join and f"{task_id}/{join}",
        "argsrepr": repr(args),
        "kwargsrepr": "{}",
    }
    properties = {
        "delivery_tag": celery_id,
        "delivery_info": {"exchange": "", "routing_key": keys.queue(order.agent)},
        "body_encoding": "base64",
    }
    return to_json(
        {
            "body": b64encode(to_json(body)),
            "content-type": "application/json",
            "content-encoding": "utf-8",
            "headers": headers,
            "properties": properties,
        }
    ).decode()
