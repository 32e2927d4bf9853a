"""What a model answered before. Each answer is kept in its task, so it expires and is erased with it."""

import hashlib
import json

from reach_routing.common.payload import dumps
from reach_routing.free_text.prompts import plan_example
from reach_routing.free_text.requests import Answer, Request
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.records import TaskView


def question_id(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:40]


def cached(ledger: Ledger, question: str) -> Answer | None:
    text = ledger.learning.answer_to(question)
    return Answer.model_validate_json(text) if text else None


def remember(task: TaskView, question: str, answer: Answer, request: Request) -> dict[str, str]:
    """Gives the fields to store in the task. The answer's field names its question, since a task id may be reused."""
    task.ledger.learning.note_plan(task, question)
    fields = {f"answer:{question}": answer.model_dump_json()}
    return fields if request.is_name else fields | {"precedent": dumps(plan_example(request.text, answer))}
