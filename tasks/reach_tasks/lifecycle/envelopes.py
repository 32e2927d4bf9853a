"""Envelope messages from agents, and the responses and events that Reach sends on."""

from reach_routing.common.errors import ReachError, ignoring
from reach_routing.common.fields import matches
from reach_routing.common.payload import Object, dumps
from reach_routing.fleet.access import Caller, denied
from reach_routing.model import outcomes
from reach_routing.model.catalog import MESSAGE, Resolved
from reach_routing.model.envelope import Envelope
from reach_routing.model.plans import Plan
from reach_routing.workflows.submissions import Submission
from reach_tasks.fleet import registration
from reach_tasks.ledger import Ledger, keys
from reach_tasks.ledger.records import TaskView
from reach_tasks.lifecycle import file_rights, gateway_submit, nested_calls, replies
from reach_tasks.lifecycle.submit import submit
from reach_tasks.lifecycle.task_record import Origin
from reach_tasks.settings import settings
from reach_tasks.telemetry import tracing


def receive(ledger: Ledger, message: Envelope, caller: Caller, traceparent: str | None) -> Object:
    """An admin may speak for any agent."""
    if caller.role == "agent" and message.sender_id not in (None, caller.name):
        raise denied(f"this token speaks for {caller.name} only")
    if message.message_type == "response":
        ticket = message.correlation_id or ""
        replies.accept(
            ledger,
            ticket,
            outcomes.of_reply(message.payload),
            only_from=caller.name if caller.role == "agent" else None,
        )
        return {"task_ids": []}
    sender = caller.name if caller.role == "agent" else message.sender_id or ""
    if message.message_type == "heartbeat":
        registration.heartbeat(ledger, sender)
        return {"task_ids": []}
    if message.message_type == "event":
        return {"task_ids": _publish(ledger, message, sender, caller, traceparent)}
    return {"task_ids": [_request(ledger, message, sender, traceparent)]}


def _request(ledger: Ledger, message: Envelope, sender: str, traceparent: str | None) -> str:
    card = registration.card_of(ledger, sender)
    if card.protocol != "envelope":
        raise ReachError(
            "invalid_params", f"{sender} cannot receive a response, as it is no envelope agent; use POST /v1/tasks"
        )
    if message.max_hop == 0:
        raise ReachError("max_hop_exceeded", "this message's max_hop is used up")
    asker = {
        "agent_id": sender,
        "message_id": message.message_id,
        "correlation_id": message.correlation_id or message.message_id,
    }
    origin = Origin(
        Caller.of_agent(card),
        f"request-{keys.owned(sender, message.message_id or '')}",
        listener=dumps([{"envelope": asker}]),
    )
    if message.max_hop is not None:
        origin.head["hops_left"] = min(message.max_hop, settings().max_hops) - 1
    submission = Submission(
        capability=message.target_capability, params=message.payload, idempotency_key=message.idempotency_key
    )
    # A request that carries the correlation_id of the one being served is a nested call of it.
    ticket = message.correlation_id or ""
    serving = replies.find(ledger, ticket, sender)
    if serving is None and ticket.startswith(f"{sender}~"):
        raise ReachError("cancelled", "the request with this correlation_id has ended; give new work an id of its own")
    return gateway_submit.submit_as(ledger, submission, origin, traceparent, message.message_id, serving)


def _publish(ledger: Ledger, event: Envelope, sender: str, caller: Caller, traceparent: str | None) -> list[str]:
    # A request's correlation_id would let a subscriber answer that request.
    serving = replies.find(ledger, event.correlation_id) if event.correlation_id else None
    is_traced = traceparent and not serving and tracing.under(traceparent)
    attempt = (
        nested_calls.Attempt.find(ledger, sender, traceparent.split("-")[2]) if traceparent and is_traced else serving
    )
    if attempt and attempt.task.head.shadow:
        return []
    correlation_id = serving.task.head.trace_id if serving else event.correlation_id or event.message_id
    allows = file_rights.of_caller(ledger, caller)
    if serving and serving.step.agent == sender:
        allows = file_rights.of_step(serving.task.id, serving.step.id, sender)
    file_rights.named(event.payload, "payload", allows)
    topic, head = event.target_capability or "", {"owner": caller.owner}
    return deliver_event(ledger, topic, event.payload, sender, event.message_id, correlation_id, head)


def deliver_event(
    ledger: Ledger,
    topic: str,
    payload: Object,
    sender: str,
    event_id: str | None,
    correlation_id: str | None,
    head: Object,
    *,
    payload_may_differ: bool = False,
) -> list[str]:
    """One task for each subscriber, so that each gets the event durably and once."""
    head = head | {"envelope": {"message_type": "event", "sender_id": sender, "correlation_id": correlation_id}}
    cards = ledger.fleet.fresh().cards.values()
    subscribers = [card.agent_id for card in cards if matches(topic, card.subscribes) and not card.standby]
    occasion, task_ids = f"event {sender} {event_id}", []
    for agent_id in subscribers:
        with ignoring(*["idempotency_conflict"] * payload_may_differ):
            task_ids.append(_deliver(ledger, agent_id, topic, occasion, payload, head, is_system=False))
    return task_ids


def respond(task: TaskView, asker: Object) -> None:
    if asker["agent_id"] in task.ledger.fleet.fresh().cards:
        fields = {"message_type": "response", "correlation_id": asker["correlation_id"], "answer_of": task.id}
        head = {"envelope": fields, **task.head.trace}
        _deliver(
            task.ledger, asker["agent_id"], task.head.name, f"response {asker['message_id']}", {}, head, is_system=True
        )


def _deliver(
    ledger: Ledger, agent_id: str, topic: str, occasion: str, payload: Object, head: Object, *, is_system: bool
) -> str:
    # The step asks for no capability of the agent's, so that none of its schemas or at-most-once marks apply.
    plan = Plan.single(Resolved(MESSAGE, agent_id))
    origin = Origin(
        task_id=f"message-{keys.owned(agent_id, occasion)}", plan=plan, is_system=is_system, head=head | {"name": topic}
    )
    origin.delivers = head["envelope"].get("answer_of")
    return submit(ledger, Submission(capability=topic, params=payload), origin)
