"""An event that an agent publishes in the course of a step. However often the step runs, it is sent once."""

from reach_routing.common.payload import encode
from reach_routing.fleet.access import Caller
from reach_routing.model.envelope import Event
from reach_tasks.ledger import keys
from reach_tasks.lifecycle import file_rights
from reach_tasks.lifecycle.envelopes import deliver_event
from reach_tasks.lifecycle.nested_calls import Attempt
from reach_tasks.settings import settings


def publish(attempt: Attempt, event: Event) -> None:
    """Safe to repeat, even after a kill halfway: each delivery's task id is derived from the event."""
    task, step, sender = attempt.task, attempt.step, attempt.step.agent or ""
    if task.head.shadow:
        return
    payload = file_rights.from_attempt(task, step, encode(event.payload, "payload", settings()), "payload")
    mark = keys.owned(sender, ascii([task.id, step.run_id, event.name, event.key or payload]))
    if task.ledger.attempts.has_published(task, mark):
        return
    settings().check("max_items", step.published + 1, "the events of one step")
    head = {"owner": Caller(name=sender, role="agent").owner, "for_tenant": task.head.tenant, **task.head.trace}
    sent = deliver_event(
        task.ledger, event.name, event.payload, sender, mark, task.head.trace_id, head, payload_may_differ=True
    )
    task.ledger.attempts.note_published(task, step, mark, event.name, len(sent))
