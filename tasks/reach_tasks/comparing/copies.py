"""Submitting shadow copies of real steps, and their judges. Both are hidden tasks, limited by `policy/shadow.py`."""

import json
import uuid
from typing import Any

from reach_routing.common.errors import ReachError, ignoring
from reach_routing.common.payload import Object, dumps
from reach_routing.model.catalog import Resolved
from reach_routing.model.observations import NO_ANSWER, Signal
from reach_routing.model.plans import MAIN, Plan, sibling
from reach_routing.model.steps import Step
from reach_routing.model.tenants import SHADOW_TENANT
from reach_routing.policy.shadow import ASKS_A_PERSON
from reach_routing.rollouts.comparison import Answer, Comparison, Pair
from reach_routing.selection.candidates import Need
from reach_routing.workflows.submissions import Submission
from reach_tasks.files import contents, references
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.records import Head, State, TaskView
from reach_tasks.lifecycle import file_rights, reading
from reach_tasks.lifecycle.copy_erasure import judge_of
from reach_tasks.lifecycle.submit import submit
from reach_tasks.lifecycle.task_record import Origin
from reach_tasks.settings import settings
from reach_tasks.telemetry import tracing

#: Beyond its call's timeout, how long a copy may wait for its turn.
_WAIT_MS = 120_000
_REFUSALS = ("invalid_params", "too_large")


def send(comparison: Comparison, task: TaskView, step: Step, theirs: Answer, result: str | None, seen: Object) -> None:
    """Sends the candidate a copy of the step, or raises. `seen` is the session as the candidate would see it."""
    ledger = task.ledger
    offer = ledger.fleet.catalog().offer(comparison.candidate_id, comparison.capability)
    params = Need.of(task, step).sent_to(offer)
    file_rights.of_params(task, step, params)
    names = task.plan.node(step.id).spec.depends_on
    results = task.results([sibling(step.id, name) for name in names])
    context = seen | {"upstream": dict(zip(names, map(json.loads, results), strict=True))}
    pair = Pair(copy_id=f"copy-{uuid.uuid4()}", task_id=task.id, step_id=step.id, incumbent=theirs)
    kept_s = max(settings().keep_succeeded_s, settings().keep_finished_s) + (offer.timeout_ms + _WAIT_MS) / 1000
    link: TaskView | None = task
    while link:
        ledger.comparisons.note_copy(link.id, pair.copy_id, int(2 * kept_s))
        link = ledger.history.open(link.state.caller) if link.state.caller else None
    fields = {"context": dumps(context), "incumbent": result}
    try:
        name = Resolved(comparison.capability, offer.agent_id)
        _submit(task, pair.copy_id, name, params, offer.timeout_ms, fields, context)
    except ReachError as error:
        if error.code not in _REFUSALS:
            raise
        pair.candidate = Answer(agent_id=offer.agent_id, signal="error")
    ledger.comparisons.open_pair(comparison.id, pair)


def ask_judge(ledger: Ledger, judge: str, pair: Pair) -> None:
    """Submits the task that judges a pair's two results. Safe to repeat."""
    copy = ledger.tasks.open(pair.copy_id)
    ours, theirs = copy.result(MAIN), json.loads(copy.text("incumbent") or "null")
    a, b = (ours, theirs) if pair.candidate_is == "a" else (theirs, ours)
    timeout_ms = max((each.timeout_ms for each in ledger.fleet.catalog().offers.get(judge, {}).values()), default=0)
    _submit(
        copy, judge_of(pair.copy_id), Resolved(judge), {"params": copy.params(""), "a": a, "b": b}, timeout_ms, {}, None
    )


def _submit(
    source: TaskView,
    task_id: str,
    name: Resolved,
    params: Object,
    timeout_ms: int,
    fields: dict[str, str | None],
    besides: Any,
) -> None:
    """Submits a hidden task. Its owner is unique, so no caller sees it, and it reads only the files given here."""
    ledger, owner = source.ledger, f"shadow:{task_id}"
    head = tracing.of_producer() | {"owner": owner}
    holder = TaskView(ledger, task_id, Head(**head, name=name.capability), State(plan=""))
    records = map(contents.find, references.found_in([params, besides]))
    files = {record.id: record.reference for record in records if record}
    file_rights.hold(holder, files, for_owner=False, is_pending=True)
    origin = Origin(task_id=task_id, plan=Plan.single(name), is_system=True, fields=fields)
    origin.head = head | {"for_tenant": SHADOW_TENANT, "shadow": source.head.shadow or source.head.tenant}
    asked: Object = {"capability": name.capability, "params": params, "metadata": source.metadata, "priority": "low"}
    submit(ledger, Submission.model_construct(**asked, deadline_ms=timeout_ms + _WAIT_MS), origin)
    file_rights.hold(holder, files, for_owner=False)


def first_answers(ledger: Ledger, task_id: str) -> dict[str, Object]:
    """By step, the event that ended its first attempt with an answer or a failure."""
    found: dict[str, Object] = {}
    for event in reading.events(ledger, task_id):
        if event.get("outcome") not in (None, *NO_ANSWER):
            found.setdefault(event["step_id"], event)
    return found


def answer_in(event: Object, step: Step) -> Answer:
    signal: Signal = "invalid_result" if (event.get("error") or {}).get("code") == "invalid_result" else "error"
    if event["outcome"] in ("success", "handover"):
        signal = event["outcome"]
    return Answer(
        agent_id=event["agent_id"], signal=signal, ms=event.get("agent_ms") or 0, cost_micros=step.cost_micros
    )


def answer_of(copy: TaskView, candidate: str) -> Answer | None:
    """How a finished copy went. None if it was not tried: no worker took it, or a budget was spent."""
    [step], events = copy.steps([MAIN]), reading.events(copy.ledger, copy.id)
    code = step.error.code if step.error else None
    ended = [each for each in events if each.get("outcome") not in (None, *NO_ANSWER)]
    # A refused or dropped connection is `agent_unavailable` too, and that is the candidate's failure.
    was_unserved = not step.attempts or (code == "agent_unavailable" and not ended)
    if copy.state.stopped or was_unserved or code == "budget_exceeded":
        return None
    signals: dict[str | None, Signal] = {None: "success", ASKS_A_PERSON: "handover", "invalid_result": "invalid_result"}
    ms = sum(each.get("agent_ms") or 0 for each in ended)
    return Answer(
        agent_id=candidate, signal=signals.get(code, "error"), ms=ms, cost_micros=copy.state.usage.cost_micros
    )


def shown(ledger: Ledger, pair: Pair) -> Object | None:
    """A pair, side by side. None once its copy has expired or its task has been deleted."""
    if pair.candidate is None:
        return None
    sides: dict[str, Object] = {
        name: {"agent_id": answer.agent_id, "outcome": answer.signal, "result": None, "error": None}
        for name, answer in (("candidate", pair.candidate), ("incumbent", pair.incumbent))
    }
    with ignoring("task_not_found"):
        copy, document = ledger.tasks.open(pair.copy_id), reading.get_task(ledger, pair.copy_id)
        sides["candidate"] |= {"result": document["result"], "error": document["error"]}
        sides["incumbent"]["result"] = json.loads(copy.text("incumbent") or "null")
        return pair.model_dump(include={"task_id", "step_id", "verdict"}) | {"params": copy.params(""), **sides}
    return None
