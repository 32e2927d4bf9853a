"""Showing what a task waits for, and asking its questions at the terminal."""

import select
import shlex
import sys
import time
from contextlib import suppress

from reach.terminal import say
from reach_routing.common.durations import duration
from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_routing.common.payload import Object, dumps
from reach_routing.model.event_text import waits_for
from reach_routing.model.schemas import typed_answer
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import waking
from reach_tasks.settings import local_author

_MOST_SHOWN = 10


def waiting_words(wait: Object) -> str:
    now = time.time() * 1000
    left = f", {duration(max(wait['ends_at'] - now, 0))} left" if wait.get("ends_at") else ""
    return f"{waits_for(wait)} ({duration(max(now - wait['since'], 0))} so far{left})"


def advice(document: Object) -> list[str]:
    """How to get a suspended task going. It stays the same while the task waits."""
    task_id, questions, lines = document["task_id"], document.get("questions", []), []
    for each in questions[:_MOST_SHOWN]:
        which = f" --question {each['question_id']}" * (len(questions) > 1)
        lines += [f"It asks: {_in_full(each)}", f"Answer with `reach answer {task_id} JSON{which}`."]
    for each in document.get("nested_handovers", [])[:_MOST_SHOWN]:
        reason = each["reason"].replace("_", " ")
        lines.append(f"A call below it waits for a person ({reason}): `reach handover show {each['handover_id']}`.")
    waits = [step["waiting"] for step in document["steps"].values() if "waiting" in step]
    names = list(dict.fromkeys(wait["name"] for wait in waits if wait["kind"] == "signal"))[:_MOST_SHOWN]
    return [
        *lines,
        *(f"It waits for a signal: `reach signal {task_id} {shlex.quote(name)} --data JSON`." for name in names),
    ]


def can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stdout.isatty()


def ask(task_id: str, question: Object) -> bool:
    """Reads one line and sends it, unless the question is closed first. False once there is no more input."""
    say(_in_full(question), "bold")
    print("> ", end="", flush=True)
    while sys.platform != "win32" and not select.select([sys.stdin], [], [], 0.5)[0]:
        with suppress(StoreUnavailable):
            if not open_ledger().waits.questions(task_id, question["question_id"])[1]:
                say("\nIt has been answered elsewhere, or has timed out.", "dim")
                return True
    if not (line := sys.stdin.readline()):
        return False
    try:
        value = typed_answer(line.rstrip("\r\n"), question["schema"])
        waking.answer(open_ledger(), task_id, value, local_author(), question["question_id"])
    except ReachError as error:
        say(error.message, "red")
    return True


def _in_full(question: Object) -> str:
    is_words = question["schema"] in (None, {"type": "string"})
    return str(question["question"] if is_words else f"{question['question']}  {dumps(question['schema'])}")
