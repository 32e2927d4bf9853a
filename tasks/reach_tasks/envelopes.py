"""Envelope messages that Reach sends without expecting a reply: events, and responses to an agent's own request."""

from reach_routing.access import Caller, matches
from reach_routing.catalog import MESSAGE, Resolved
from reach_routing.envelope import Envelope
from reach_routing.payload import Object
from reach_routing.plans import Plan
from reach_routing.submissions import Submission
from reach_tasks import keys, registry
from reach_tasks.records import TaskView
from reach_tasks.submit import Origin, submit


def publish(event: Envelope, sender: Caller) -> list[str]:
    """One task for each subscriber, so that each gets the event durably and once."""
    topic = event.target_capability or ""
    fields = {
        "message_type": "event",
        "sender_id": sender.name,
        "correlation_id": event.correlation_id or event.message_id,
    }
    return [
        _deliver(
            card.agent_id,
            topic,
            f"{sender.name}:{event.message_id}",
            event.payload,
            {"envelope": fields, "owner": sender.name},
            chore=False,
        )
        for card in registry.fresh().cards.values()
        if matches(topic, card.subscribes)
    ]


def respond(task: TaskView, occasion: str) -> None:
    asked = task.head.respond_to or {}
    if asked["agent_id"] in registry.fresh().cards:
        fields = {"message_type": "response", "correlation_id": asked["correlation_id"], "answer_of": task.id}
        head = {"envelope": fields, "trace_id": task.head.trace_id}
        _deliver(asked["agent_id"], task.head.name, occasion, {}, head, chore=True)


def _deliver(agent_id: str, topic: str, occasion: str, payload: Object, head: Object, *, chore: bool) -> str:
    # The step asks for no capability of the agent's, so that none of its schemas or at-most-once marks apply.
    plan = Plan.single(Resolved(MESSAGE + topic, agent_id))
    origin = Origin(task_id=f"message-{keys.owned(agent_id, occasion)}", plan=plan, chore=chore, head=head)
    return submit(Submission(capability=topic, params=payload), origin)
