"""One campaign: push the jobs through while the saboteur strikes, let it all settle, and judge."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass

from reach.local.listening import free_port, is_open
from reach.local.stack import Stack, eventually
from reach_routing.common.errors import StoreUnavailable
from reach_tasks.ledger.redis_errors import translated
from tests.bench.rig import ROOT, module
from tests.chaos import accounts, jobs
from tests.chaos.checker import judge
from tests.chaos.faults import Saboteur

_MOST_UNFINISHED, _PRODUCERS = 1000, 2


@dataclass
class Record:
    accepted: dict
    journal: list
    faults: list
    approved_at: dict
    #: What the reader of each job that streams was left with, if it got to the end.
    stories: dict
    unknown_outcomes: int
    #: Reworded payments that were put to a person, and not sent.
    held_repeats: int
    #: By the system's own count, when the wait for it ended.
    unfinished: int
    unarchived: list
    accounts: accounts.Accounts | None

    def verdict(self):
        verdict = judge(self.accepted, self.journal, self.faults, self.approved_at, self.stories)
        if self.unarchived:
            verdict.violations["not archived"] = self.unarchived
        if self.accounts:
            verdict.violations |= accounts.violations(self.accounts, self.accepted, self.journal, self.faults)
        return verdict


def run(folder, system_class, seed, count, most_per_s):
    with Stack(folder, appendfsync="always") as stack, ThreadPoolExecutor(_PRODUCERS + 1) as threads:
        port, journal = free_port(), folder / "journal"
        stack.run(module("tests.chaos.agent", port, journal, seed, system_class.moods), "agent", ROOT)
        eventually(lambda: is_open(port))
        system = system_class(stack, f"http://127.0.0.1:{port}/")
        accepted, over = dict(enumerate(jobs.kinds(seed, count, system.kinds))), threading.Event()
        try:
            person = threads.submit(_attend, system, over)
            shares = [list(accepted.items())[first::_PRODUCERS] for first in range(_PRODUCERS)]
            producers = [threads.submit(_produce, system, share, most_per_s / _PRODUCERS, over) for share in shares]
            eventually(lambda: journal.stat().st_size, 120)
            system.deploy()
            saboteur = Saboteur(stack, system, seed)
            saboteur.run(lambda: person.done() or all(each.done() for each in producers))
            _settle(system, journal)
        finally:
            over.set()
            system.deployed.set()
        for each in (person, *producers):
            each.result()
        calls = [json.loads(line) for line in journal.read_text().splitlines()]
        counts = system.unknown_outcomes, system.held_repeats, system.unfinished(), system.unarchived()
        return Record(
            accepted, calls, saboteur.faults, system.approved_at, _stories(system), *counts, system.accounts()
        )


def _stories(system):
    for unfinished in wait(system.readers.values(), timeout=20).not_done:
        unfinished.cancel()
    return {job: each.result() for job, each in system.readers.items() if not (each.cancelled() or each.exception())}


def _produce(system, share, most_per_s, over):
    for number, (job, kind) in enumerate(share):
        began = time.monotonic()
        while number % 50 == 0 and not over.is_set() and not _has_room(system):
            time.sleep(0.1)
        if over.is_set():
            return
        system.submit(job, kind)
        time.sleep(max(began + 1 / most_per_s - time.monotonic(), 0))


def _has_room(system):
    with suppress(StoreUnavailable), translated():
        return system.unfinished() < _MOST_UNFINISHED


def _attend(system, over):
    while not over.wait(0.5):
        with suppress(StoreUnavailable):
            system.attend_inbox()


def _settle(system, journal):
    """Until nothing is unfinished and the agent is quiet. Celery cannot say when that is, so it gets all its time."""
    ends, size = time.monotonic() + system.patience_s, -1
    while time.monotonic() < ends and (system.moods == "calm" or system.unfinished() or size != journal.stat().st_size):
        size = journal.stat().st_size
        system.start_what_has_died()
        time.sleep(2)
