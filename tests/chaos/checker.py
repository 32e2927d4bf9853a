"""Judges a campaign from the agent's journal and the list of faults. It never asks the ledger."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

from tests.chaos.agent import RETRY_AFTER_S
from tests.chaos.jobs import PAYMENT, SHAPES, SHOP_DOES, STORY_CHUNKS, TURNS, agent_of

#: How long after its answer a call can still be lost with its worker: the time to record a result on a busy machine.
RECORDING_S = 1.0
#: Reach keeps time in whole milliseconds.
_ROUNDING_S = 0.002
#: The agents whose restarts are timed. The shop's may also wait for a payment, and the provider's for its pace.
TIMED = ("work", "bank")


@dataclass(frozen=True)
class Fault:
    action: str
    #: `redis`, `gateway`, or the agent whose worker it hit.
    target: str
    began: float
    ended: float


@dataclass
class Verdict:
    violations: dict = field(default_factory=lambda: defaultdict(list))
    #: Calls that were made again because a fault hit their worker.
    repeats: int = 0
    #: Seconds from a kill to the next call of each step that it cut off.
    restarts: list = field(default_factory=list)


def judge(accepted, journal, faults, approved_at, stories):
    """`accepted` gives each job's kind, and `approved_at` when a person first let each job's held step through."""
    calls, verdict = defaultdict(list), Verdict()
    for call in sorted(journal, key=lambda call: call["began"]):
        calls[call["job"], call["step"]].append(call)
    for job, kind in accepted.items():
        done = {step: [call for call in calls[job, step] if _took_effect(call)] for step in SHAPES[kind]}
        if not all(done.values()) and kind != "burst":  # its budget may refuse it: see accounts.py
            verdict.violations["lost or stuck"].append(job)
        if len(done.get(PAYMENT, ())) > 1:
            verdict.violations["paid twice"].append(job)
        if any(call["began"] < approved_at.get(job, float("inf")) for call in calls[job, "send"]):
            verdict.violations["ran without approval"].append(job)
        if kind == "story" and not _is_one_run(stories.get(job)):
            verdict.violations["wrong stream"].append(job)
        for step, needs in SHAPES[kind].items():
            if any(not _saw_done(call, need, done[need]) for call in calls[job, step] for need in needs):
                verdict.violations["ran before a dependency"].append(job)
            seen = {call["saw"][step] for other in SHAPES[kind] for call in calls[job, other] if step in call["saw"]}
            if len(seen) > 1:
                verdict.violations["two results"].append(job)
            if any(call.get("did") != SHOP_DOES.get(step) for call in calls[job, step]):
                verdict.violations["ran the wrong tool"].append(job)
            if step in TURNS and any(call["cart"] != TURNS[: TURNS.index(step)] for call in calls[job, step]):
                verdict.violations["lost a turn"].append(job)
            if any(_came_back_early(*pair) for pair in pairwise(calls[job, step])):
                verdict.violations["ignored Retry-After"].append(job)
            _judge_repeats(calls[job, step], faults, verdict)
    return verdict


def _is_one_run(story):
    """Its reader has all the chunks of the run that gave the result, and no others."""
    return story and story["chunks"] == [[story["result"], number] for number in range(STORY_CHUNKS)]


def _took_effect(call):
    return call["mood"] == "answer" or (call["mood"] == "drop" and call["step"] == PAYMENT)


def _saw_done(call, need, done):
    """It was given the result of a call that had ended. A person may vouch for a payment instead."""
    given = call["saw"].get(need)
    return any(each["ended"] <= call["began"] and given in (each["serial"], "vouched for") for each in done)


def _came_back_early(first, second):
    return first["mood"] == "throttle" and second["began"] < first["ended"] + RETRY_AFTER_S - _ROUNDING_S


def _judge_repeats(calls, faults, verdict):
    for first, second in pairwise(calls):
        if first["mood"] != "answer":
            continue  # the agent asked for it
        # A frozen worker sends its call when it thaws, which may be after the one that replaced it.
        causes = [
            fault
            for fault in faults
            if fault.target == agent_of(first["step"])
            and (
                first["began"] - RECORDING_S <= fault.began <= first["ended"] + RECORDING_S
                or (fault.action == "freeze" and 0 <= second["began"] - fault.ended <= RECORDING_S)
            )
        ]
        if not causes:
            verdict.violations["repeated with no fault"].append(first["job"])
            continue
        verdict.repeats += 1
        if causes[0].action == "kill" and causes[0].target in TIMED:
            verdict.restarts.append(second["began"] - causes[0].began)
