"""The short form of a task, with which both its document and its row in a list begin."""

from reach_routing.common.payload import Object
from reach_tasks.ledger.records import Head, State

_LONGEST_CAUSE = 300


def summary(task_id: str, head: Head, state: State) -> Object:
    return {
        "task_id": task_id,
        "trace_id": head.trace_id,
        "status": state.status.value,
        "name": head.name,
        "tenant": head.tenant,
        "agent_id": state.agent,
        "created_at": state.created_at,
        "ended_at": state.ended_at,
    } | ({"waiting": state.waiting} if state.waiting else {})


def listed(task_id: str, head: Head, state: State, error: Object | None) -> Object:
    cause = error and {"code": error["code"], "message": error["message"][:_LONGEST_CAUSE]}
    row = summary(task_id, head, state) | {"caller_id": state.caller, "usage": state.usage.shown(), "error": cause}
    if error and (state.workflow or state.fanned_out):  # the last agent that it went to may have done well
        row["agent_id"] = None if state.stopped else state.failed_agent
    elif state.handovers and (state.workflow or state.fanned_out):
        row["agent_id"] = None
    return row | ({"retried_at": state.reopened_at} if state.reopened_at else {})
