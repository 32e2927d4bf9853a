"""A batch's answer, which says of each task whether it was stored, even if Redis goes away halfway."""

from contextlib import suppress

from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_routing.common.payload import Object
from reach_tasks.ledger import Ledger
from reach_tasks.lifecycle import gateway_submit, reading
from reach_tasks.lifecycle.task_record import Origin


def submit(
    ledger: Ledger, batch: list[object], origin: Origin, traceparent: str | None, message_id: str | None
) -> list[Object]:
    outcomes = gateway_submit.submit_many_as(ledger, batch, origin, traceparent, message_id)
    outages = [each for each in outcomes if isinstance(each, StoreUnavailable) and not each.task_id]
    if outages and len(outages) == len(outcomes):
        raise outages[0]
    stored = [each for each in outcomes if isinstance(each, str)]
    documents: dict[str, Object] = {}
    with suppress(StoreUnavailable):
        for task_id, found in zip(stored, reading.documents(ledger, stored), strict=True):
            if found:
                documents[task_id] = _written(found, task_id) if isinstance(found, ReachError) else found
    return [
        _written(each, each.task_id) if isinstance(each, ReachError) else documents.get(each) or _unread(each)
        for each in outcomes
    ]


def _unread(task_id: str) -> Object:
    return _written(reading.stored_but_unread(task_id), task_id)


def _written(error: ReachError, task_id: str | None) -> Object:
    return {**error.written(), **({"task_id": task_id} if task_id else {})}
