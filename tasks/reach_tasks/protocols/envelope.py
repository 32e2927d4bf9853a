"""`protocol: envelope`: POST a message. The response to a request comes back through the gateway."""

from datetime import UTC, datetime

from reach_routing.common.payload import Object
from reach_routing.model.outcomes import Kind, Outcome
from reach_routing.model.steps import Status
from reach_tasks.ledger import Ledger
from reach_tasks.protocols.call import Call, Protocol
from reach_tasks.protocols.http_transport import Answer, post_to_agent
from reach_tasks.settings import settings


class Adapter(Protocol):
    def __call__(self, call: Call) -> Outcome:
        one_way = dict(call.task.head.envelope or {})
        answer_of = one_way.pop("answer_of", None)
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
            "payload": _response(call.task.ledger, answer_of) if answer_of else call.with_files(call.params),
            "idempotency_key": call.idempotency_key,
            "max_hop": call.task.hops_left,
        }
        answer = post_to_agent(call, message | one_way)
        return Outcome(Kind.SUCCESS if one_way else Kind.DEFERRED) if isinstance(answer, Answer) else answer


def _response(ledger: Ledger, task_id: str) -> Object:
    document = ledger.reads.document(task_id)
    status = "success" if document["status"] == Status.SUCCEEDED else "failed_final"
    return {"status": status, "result": document["result"], "error": document["error"], "task_id": task_id}
