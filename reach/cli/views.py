"""A task on the terminal: its document, and its progress while it runs."""

import json
import shlex
import sys
import time
from collections import Counter

from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from reach.cli import questions
from reach.cli.streamed_text import StreamedText, write
from reach.terminal import cell, console, dollars, safe, say, table
from reach_routing.common.durations import duration
from reach_routing.common.errors import ReachError, StoreUnavailable, ignoring
from reach_routing.common.payload import Object
from reach_routing.model.event_text import waits_for
from reach_routing.model.steps import FINAL, Status
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import reading, step_details

_BAR = 20
_COUNTS = {"progress", "rounds", "waiting", "checkpoints"}
_LATER = {Status.FAILED: 1, Status.PENDING: 2, Status.SUCCEEDED: 3, Status.SKIPPED: 3}
_HINTS = {
    Status.NEED_HANDOVER: "It waits for a person: see `reach handover list`.",
    Status.WAITING: "It waits for an agent: `reach list` shows which are up.",
}
_LEAVING = "Ctrl-C stops watching, and the task goes on."


def show_task(document: Object) -> None:
    took = document["ended_at"] and f" in {duration(document['ended_at'] - document['created_at'])}"
    word = "by" if document["status"] == Status.SUCCEEDED else "at"
    by = f" {word} {document['agent_id']}" if document["agent_id"] and len(document["steps"]) == 1 else ""
    console().print(Text.assemble(cell(document["status"]), f"{by}{took or ''}  ", (document["task_id"], "dim")))
    if len(document["steps"]) > 1 or any(step.keys() & _COUNTS for step in document["steps"].values()):
        console().print(_steps(document))
    if any((used := document["usage"]).values()):
        tokens = f"{used['input_tokens']:,} tokens in, {used['output_tokens']:,} out"
        say(f"Usage: {tokens}, {dollars(used['cost_usd'])}", "dim")
    for warning in document["warnings"][:20]:
        say(f"Warning: {warning}", "yellow")
    if (more := len(document["warnings"]) - 20) > 0:
        say(f"{more} more warnings are in --json.", "yellow")
    if error := document["error"]:
        say(ReachError(**error), "red")
    if document["status"] == Status.SUCCEEDED:
        say(json.dumps(document["result"], indent=2, ensure_ascii=False))
    elif group := _too_large_to_gather(document):
        command = f"reach status {document['task_id']} --step {shlex.quote(group + '[0]')}"
        say(f"The items' results are kept. Read each by its number: `{command}`", "dim")
    elif error and error["code"] in ("expression_failed", "repeat_exhausted"):
        say("A task keeps the workflow that it began with: mend that, `reach apply` it, and submit again.", "dim")
    elif document["status"] == Status.FAILED:
        say(f"`reach retry {document['task_id']}` runs what failed again.", "dim")
    elif hint := _hint(document):
        say(hint)


def _hint(document: Object) -> str:
    if document["status"] == Status.WAITING and "waiting" in document:
        return "\n".join(questions.advice(document))
    return "\n".join(filter(None, [_HINTS.get(document["status"]), *questions.advice(document)]))


def _too_large_to_gather(document: Object) -> str | None:
    """The first for_each that failed as `too_large`. A nested workflow has `progress` too, but no items."""
    for name, step in document["steps"].items():
        if "progress" in step and step["error"] and step["error"]["code"] == "too_large":
            with ignoring("step_not_found"):
                step_details.get_step(open_ledger(), document["task_id"], f"{name}[0]")
                return str(name)
    return None


def show_step(step: Object) -> None:
    at = f" at {step['agent_id']}" if step["agent_id"] else ""
    console().print(Text.assemble(cell(step["status"]), f"{at}  {safe(step['step_id'])}  ", (step["task_id"], "dim")))
    if step.keys() & _COUNTS:
        console().print(_progress(step))
    if error := step["error"]:
        say(ReachError(**error), "red")
    for name in ("params", "result"):
        say(f"{name.capitalize()}: {json.dumps(step[name], indent=2, ensure_ascii=False)}")


def _steps(document: Object, most: int | None = None) -> RenderableType:
    """With more than `most` steps, it shows those under way first, and counts them all."""
    steps, counts = list(document["steps"].items()), []
    if most is not None and len(steps) > most:
        counts = [Text(", ".join(f"{n} {name}" for name, n in Counter(s["status"] for _, s in steps).items()))]
        steps = sorted(steps, key=lambda pair: _LATER.get(pair[1]["status"], 0))[: max(most - 1, 1)]
    rows = [[name, step["status"], step["agent_id"], step["attempts"] or None, _progress(step)] for name, step in steps]
    return Group(table(["Step", "Status", "Agent", "Attempts", ""], rows), *counts)


def _progress(step: Object, *, is_live: bool = True) -> Text:
    """A step's progress cell. Without `is_live` it leaves out elapsed times, so that equal lines can be skipped."""
    kept = f"{step['checkpoints']:,} checkpoint{'s' * (step['checkpoints'] != 1)}" if "checkpoints" in step else ""
    if wait := step.get("waiting"):
        return cell(", ".join(filter(None, [questions.waiting_words(wait) if is_live else waits_for(wait), kept])))
    if kept and not step["error"]:
        return cell(kept)
    if "rounds" in step:
        return Text(f"round {step['rounds']}" + (f", {step['error']['code']}" if step["error"] else ""))
    if not (count := step.get("progress")) or not count["total"]:
        return cell(step["error"]["code"] if step["error"] else "")
    done = _BAR * count["finished"] // count["total"]
    failed = (f", {count['failed']} failed", "red") if count["failed"] else ""
    return Text.assemble(
        ("█" * done, "green"), ("░" * (_BAR - done), "dim"), f" {count['finished']}/{count['total']}", failed
    )


def follow(task_id: str) -> Object:
    """Show progress until the task ends: live on a terminal, else a line on stderr for each change."""
    try:
        return _follow(task_id)
    except KeyboardInterrupt:
        print(f"Task {task_id} goes on; `reach status` shows it, and `reach cancel` ends it.", file=sys.stderr)
        raise


def _follow(task_id: str) -> Object:
    seen: dict[str, str] = {}
    may_ask = questions.can_ask()
    streamed, is_live = StreamedText(task_id), console().is_terminal
    if not console().is_terminal:
        print(f"task {task_id}", file=sys.stderr, flush=True)
    with Live(console=console(), transient=True, auto_refresh=False, redirect_stdout=False) as live:
        while True:
            try:
                document = open_ledger().reads.final_document(task_id, 0.1) or reading.get_task(open_ledger(), task_id)
                text = streamed.read()
            except StoreUnavailable:
                time.sleep(0.5)
                continue
            if text:  # streamed text replaces the live table from now on
                is_live = False
                live.stop()
                write(text)
            if document["status"] in FINAL:
                write(streamed.end_line())
                return document
            if may_ask and (asked := document.get("questions")):
                live.stop()
                write(streamed.end_line())
                may_ask = questions.ask(task_id, asked[0])
                if is_live:
                    live.start()
                continue
            hint = (said := safe(_hint(document))) and f"{said}\n{_LEAVING}"
            if is_live:
                steps = _steps(document, console().height - 5)
                live.update(Group(Text(task_id, "dim"), steps, Text(hint)), refresh=True)
                continue
            lines = {
                name: f"{name}: {step['status']} {_progress(step, is_live=False)}".strip()
                for name, step in document["steps"].items()
            }
            for name, line in (({} if console().is_terminal else lines) | {"": hint}).items():
                if line and seen.get(name) != line:
                    write(streamed.end_line() if console().is_terminal else "")
                    print(line, file=sys.__stderr__, flush=True)
                seen[name] = line
