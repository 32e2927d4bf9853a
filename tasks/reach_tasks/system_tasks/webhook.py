"""Delivering a signed webhook: a task's final document, or the notice of a handover."""

import httpx
import ssrfguard

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import dumps
from reach_routing.model.outcomes import Kind, Outcome
from reach_tasks.fleet import tokens
from reach_tasks.lifecycle import callbacks, reading
from reach_tasks.protocols.call import Call
from reach_tasks.protocols.http_transport import Answer, send, signature


def run(call: Call) -> Outcome:
    if is_notice := "notice" in call.params:
        url, owner, body = call.params["url"], "", call.params["notice"]
    else:
        try:
            head, body = (
                call.task.ledger.tasks.open(call.params["task_id"]).head,
                reading.get_task(call.task.ledger, call.params["task_id"]),
            )
        except ReachError as error:
            if error.code != "task_not_found":
                raise
            return Outcome(Kind.REFUSED, error.code, error.message)
        if body["ended_at"] is None:
            return Outcome(Kind.SUCCESS)  # reopened; its next end has a delivery of its own
        url, owner = head.callback_url or "", head.owner
    text = dumps(body)
    headers = signature(tokens.webhook_secret(call.task.ledger, owner), call.task.id, text) | {
        "Content-Type": "application/json"
    }
    try:
        transport = None  # an admin chose a notice's URL, so it may be a private one
        if not is_notice:
            headers["Host"] = httpx.URL(url).netloc.decode()
            transport, url = callbacks.route(url)
        answer = send(call, url, headers, text.encode(), transport)
    except ssrfguard.SSRFGuardError:
        return Outcome(Kind.REFUSED, "permission_denied", callbacks.PRIVATE)
    except OSError as error:  # the guard looks the name up itself
        return Outcome(Kind.RETRYABLE, "agent_unavailable", str(error))
    if isinstance(answer, Answer):
        return Outcome(Kind.SUCCESS)
    # A receiver that is misconfigured now may be mended later; only 410 Gone says that it never will be.
    answer.kind = Kind.REFUSED if answer.status == 410 else Kind.RETRYABLE
    answer.status = None  # or a 409 or 422 after a timeout would end the delivery, as it ends an agent's step
    return answer
