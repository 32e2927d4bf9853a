"""`protocol: envelope`: POST a message. The response to a request comes back through the gateway."""

from datetime import UTC, datetime

from reach_routing.common.payload import Object, dumps
from reach_routing.model.outcomes import Kind, Outcome
from reach_routing.model.steps import Status
from reach_tasks.protocols.call import Call, Protocol
from reach_tasks.protocols.http_transport import Answer, post_to_agent
from reach_tasks.settings import settings


class Adapter(Protocol):
    def __call__(self, call: Call) -> Outcome:
        one_way = dict(call.task.head.envelope or {})
        answer_of = one_way.pop("answer_of", None)
        payload = _response(call, answer_of, one_way["correlation_id"]) if answer_of else call.with_files(call.params)
        if payload is None:
            return Outcome(Kind.SUCCESS)
        message = {
            # A request is a new message each time, since each attempt awaits its own response.
            "message_id": call.idempotency_key if one_way else f"{call.idempotency_key}-{call.step.attempts}",
            "message_type": "request",
            "protocol_version": "1.0",
            "timestamp": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "sender_id": "reach",
            "target_capability": call.task.head.name if one_way else call.step.capability,
            "reply_to": f"{settings().public_url.rstrip('/')}/agent/message",
            "correlation_id": call.ticket,
            "payload": payload,
            "idempotency_key": call.idempotency_key,
            "max_hop": call.task.hops_left,
        }
        answer = post_to_agent(call, message | one_way)
        return Outcome(Kind.SUCCESS if one_way else Kind.DEFERRED) if isinstance(answer, Answer) else answer


def _response(call: Call, task_id: str, correlation_id: str) -> Object | None:
    """None if the task has been retried since it ended. The response is then sent when it ends again."""
    document = call.task.ledger.reads.document(task_id)
    if document["ended_at"] is None:
        asker = {"agent_id": call.card.agent_id, "message_id": call.task.id, "correlation_id": correlation_id}
        call.task.ledger.tasks.add_listener(task_id, dumps([{"envelope": asker}]))
        return None
    status = "success" if document["status"] == Status.SUCCEEDED else "failed_final"
    return {"status": status, "result": document["result"], "error": document["error"], "task_id": task_id}
