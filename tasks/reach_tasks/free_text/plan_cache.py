"""What a model answered before. Each answer is kept in its task, so it expires and is erased with it."""

import hashlib
import json

from reach_routing.common.payload import Object, dumps
from reach_routing.free_text.prompts import precedent
from reach_routing.free_text.requests import Answer, Request
from reach_tasks.ledger import keys, store
from reach_tasks.ledger.records import TaskView

_KEEP_S, _MOST = 86_400, 100


def question_id(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:40]


def cached(question: str) -> Answer | None:
    [task_id] = store.exchange(("GET", keys.ANSWERED + question))
    text = task_id and store.exchange(("HGET", keys.TASK + task_id.decode(), f"answer:{question}"))[0]
    return Answer.model_validate_json(text) if text else None


def remember(task: TaskView, question: str, answer: Answer, request: Request) -> dict[str, str]:
    """Gives the fields to store in the task. The answer's field names its question, since a task id may be reused."""
    planned = keys.PLANNED + keys.owned(task.head.owner, "")
    store.exchange(
        ("SET", keys.ANSWERED + question, task.id, "EX", _KEEP_S),
        ("LPUSH", planned, task.id),
        ("LTRIM", planned, 0, _MOST - 1),
        ("EXPIRE", planned, 7 * _KEEP_S),
    )
    fields = {f"answer:{question}": answer.model_dump_json()}
    return fields if request.is_name else fields | {"precedent": dumps(precedent(request.text, answer))}


def succeeded(owner: str) -> list[Object]:
    """Of the caller's latest plans, those that succeeded and were not rated bad."""
    [task_ids] = store.exchange(("LRANGE", keys.PLANNED + keys.owned(owner, ""), 0, -1))
    reads = [("HMGET", keys.TASK + task_id.decode(), "state", "precedent") for task_id in task_ids]
    found = [(json.loads(state), text) for state, text in (store.exchange(*reads) if reads else ()) if text]
    return [
        json.loads(text) for state, text in found if state["status"] == "SUCCEEDED" and state.get("rating") != "bad"
    ]
