"""Delivering a signed webhook: a task's final document, or the notice of a handover."""

import httpx
import ssrfguard
from ssrfguard.httpx import SafeTransport

from reach_routing.errors import ReachError
from reach_routing.outcomes import Kind, Outcome
from reach_routing.payload import dumps
from reach_tasks import reading
from reach_tasks.callers import callbacks, tokens
from reach_tasks.protocols.call import Call
from reach_tasks.protocols.posting import Answer, Line, signature, tls
from reach_tasks.storage import ledger


def run(call: Call) -> Outcome:
    if "notice" in call.params:  # an admin chose this URL, so it may be a private one
        url, owner, body = call.params["url"], "", call.params["notice"]
        line = Line.to(httpx.URL(url))
    else:
        try:
            head, body = ledger.look(call.params["task_id"])[0].task.head, reading.get_task(call.params["task_id"])
        except ReachError as error:
            if error.code != "task_not_found":
                raise
            return Outcome(Kind.REFUSED, error.code, error.message)
        if body["ended_at"] is None:
            return Outcome(Kind.SUCCESS)  # reopened; its next end has a delivery of its own
        url, owner = head.callback_url or "", head.owner
        line = Line(SafeTransport(policy=callbacks.policy(url), verify=tls()))
    text = dumps(body)
    headers = signature(tokens.webhook_secret(owner), call.task.id, text) | {"Content-Type": "application/json"}
    try:
        answer = line.post(call, url, headers, text.encode())
    except ssrfguard.SSRFGuardError:
        return Outcome(Kind.REFUSED, "permission_denied", callbacks.PRIVATE)
    except OSError as error:  # the guard looks the name up itself
        return Outcome(Kind.RETRYABLE, "agent_unavailable", str(error))
    finally:
        line.transport.close()
    if isinstance(answer, Answer):
        return Outcome(Kind.SUCCESS)
    # A receiver that is misconfigured now may be mended later; only 410 Gone says that it never will be.
    answer.kind = Kind.REFUSED if answer.status == 410 else Kind.RETRYABLE
    return answer
