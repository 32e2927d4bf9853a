"""Judges the ledger's accounts against the journal of the agent that costs money."""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass

from tests.chaos.checker import RECORDING_S
from tests.chaos.jobs import BUDGET, BURST, COST, QUOTA_PER_S, RESERVATION, TOKENS, tenant_of

#: The most attempts that one fault can catch between their claim and their call.
_MOST_UNSENT = QUOTA_PER_S // TOKENS


@dataclass(frozen=True)
class Accounts:
    """What the ledger says at the end."""

    #: By tenant: its tokens, and its cost in millionths of a dollar.
    totals: dict
    #: The limits of which something is still reserved.
    reserved: list


def violations(accounts, accepted, journal, faults):
    calls = [call for call in journal if call["step"] in BURST]
    faults = [fault for fault in faults if fault.target in ("model", "redis")]
    found = defaultdict(list, {"reservation left": accounts.reserved, "over quota": _over_quota(calls)})
    answered = {(call["job"], call["step"]) for call in calls if call["mood"] == "answer"}
    for job, kind in accepted.items():
        has_room = kind == "burst" and accounts.totals[tenant_of(job)][1] + RESERVATION <= BUDGET
        if has_room and any((job, step) not in answered for step in BURST):
            found["refused within its budget"].append(job)
    for tenant, (tokens, cost) in accounts.totals.items():
        own = [call for call in calls if tenant_of(call["job"]) == tenant]
        if max(cost, COST * len(own)) > BUDGET:
            found["over budget"].append(tenant)
        if not _adds_up(tokens, cost, own, faults):
            found["wrong totals"].append(tenant)
    return {name: each for name, each in found.items() if each}


def _adds_up(tokens, cost, calls, faults):
    """Each call is charged what it reported or, if it hung up or a fault cut it off, its reservation.

    A reply that comes after that adds only its tokens.
    """
    reported, odd_tokens = divmod(tokens, TOKENS)
    in_time = cost * pow(COST, -1, RESERVATION) % RESERVATION  # the one count that leaves whole reservations
    reservations = (cost - in_time * COST) // RESERVATION
    replies = [call for call in calls if call["mood"] != "drop"]
    last = {(call["job"], call["step"]): call for call in calls}  # checker.py judges why an answer was asked for again
    kept = [call for call in replies if call["mood"] == "refuse" or call is last[call["job"], call["step"]]]
    safe = [call for call in kept if not any(_may_have_cut_off(fault, call) for fault in faults)]
    return (
        not odd_tokens
        and len(safe) <= in_time <= reported <= min(len(replies), in_time + reservations)
        and 0 <= in_time + reservations - len(calls) <= _MOST_UNSENT * len(faults)
    )


def _may_have_cut_off(fault, call):
    return call["began"] - RECORDING_S <= fault.ended and fault.began <= call["ended"] + RECORDING_S


def _over_quota(calls):
    calls = sorted(calls, key=lambda call: call["began"])
    times = [call["began"] for call in calls]
    return [
        call["job"]
        for first, call in enumerate(calls)
        if (bisect_left(times, call["began"] + 1) - first) * TOKENS > QUOTA_PER_S
    ]
