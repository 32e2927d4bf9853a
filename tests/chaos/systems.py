"""What the campaign is run on: Reach, or bare Celery for comparison."""

import asyncio
import os
import signal
import threading
import time
from contextlib import suppress

import httpx

from reach import AsyncReachClient, ReachClient, ReachError, submit_task
from reach.local.listening import free_port
from reach.local.stack import eventually
from reach.local.supervisor import reach
from reach_routing.common.errors import StoreUnavailable, ignoring
from reach_routing.model.steps import FINAL
from reach_tasks.event_loop import shared_loop
from reach_tasks.ledger import keys, open_ledger
from reach_tasks.lifecycle import decisions, handovers
from tests.archives import Sqlite
from tests.bench.rig import ROOT, apply, module
from tests.chaos import jobs, writer
from tests.chaos.accounts import Accounts

CONCURRENCY, SHOP_CONCURRENCY = 16, 4
#: A person looks at the bank's books only once a call that may be under way has surely arrived.
SETTLING_MS = 8000


class System:
    """A process for each entry of `commands`, started again when they die."""

    archive = None

    def __init__(self, stack, commands):
        self.stack, self._commands = stack, commands
        self.processes = {name: [None] * len(each) for name, each in commands.items()}
        self.approved_at, self.unknown_outcomes, self.held_repeats = {}, 0, 0
        #: For each job that streams, a future of what its reader is left with.
        self.readers = {}
        self.deployed = threading.Event()
        self.start_what_has_died()

    def start_what_has_died(self):
        for name, processes in self.processes.items():
            for replica, process in enumerate(processes):
                if process is None or process.poll() is not None:
                    processes[replica] = self.stack.run(self._commands[name][replica], name, ROOT)

    def attend_inbox(self):
        pass

    def deploy(self):
        pass

    def unarchived(self):
        return []

    def accounts(self):
        return None


def _shop(class_name):
    return reach("worker", f"tests.chaos.shop:{class_name}", "--concurrency", SHOP_CONCURRENCY)


class Reach(System):
    kinds, moods, patience_s = tuple(jobs.SHAPES), "moody", 120

    def __init__(self, stack, agent_url):
        os.environ["CHAOS_AGENT_URL"] = agent_url
        self.archive = Sqlite(stack.folder)
        stack.configure(archive_url=self.archive.url)
        offers = {
            "work": "work",
            "bank": {"name": "bank", "at_most_once": True},
            # So few retries that a 429 which spent one would lose the task.
            "provider": {"name": "provider", "retry_policy": {"max_retries": 1}},
            "model": {"name": "model", "max_cost_usd": jobs.RESERVATION / 1e6, "max_tokens": jobs.TOKENS},
        }
        cards = {name: {"agent_id": name, "endpoint": agent_url, "capabilities": [offers[name]]} for name in offers}
        cards["model"]["quota"] = "model"
        apply(
            *cards.values(),
            quotas={"model": {"tokens": f"{jobs.QUOTA_PER_S}/s"}},
            tenants={name: {"budget": {"usd": jobs.BUDGET / 1e6, "per": "month"}} for name in jobs.TENANTS},
            retry_policy={"max_retries": 8, "backoff_base_ms": 50},
            workflows=jobs.workflows(),
        )
        ports = [free_port(), free_port()]
        commands = {name: [reach("worker", "--agent", name, "--concurrency", CONCURRENCY)] * 2 for name in offers}
        commands["shop"] = [_shop("Shop")] * 2
        commands["control"] = [reach("worker", "--control")] * 2
        commands["writer"] = [reach("worker", "tests.chaos.writer:Writer")] * 2
        super().__init__(stack, commands | {"gateway": [reach("gateway", "--port", port) for port in ports]})
        self._bank = httpx.Client(base_url=agent_url, trust_env=False)
        self._clients = [ReachClient(f"http://127.0.0.1:{port}", stack.admin_token, patience=0) for port in ports]
        self._followers = [
            AsyncReachClient(f"http://127.0.0.1:{port}", stack.admin_token, patience=120) for port in ports
        ]
        eventually(lambda: {"shop.refund", "writer.tell"} <= set(open_ledger().fleet.fresh().offers), 120)

    def deploy(self):
        """A new shop starts, and another replaces an old one. The other old one restarts as it was, and stays."""
        self._commands["shop"] = [_shop("Shop"), _shop("NewShop"), _shop("NewShop")]
        self.processes["shop"].append(self.stack.python_agent("tests.chaos.shop:NewShop", SHOP_CONCURRENCY, ROOT))
        eventually(lambda: "shop.status" in open_ledger().fleet.fresh().offers)
        self.deployed.set()
        for process in self.processes["shop"][:2]:
            self.stack.kill(process, signal.SIGTERM)
        for process in self.processes["shop"][:2]:
            process.wait(60)
        self.start_what_has_died()

    def submit(self, job, kind):
        if kind == "new tools":
            self.deployed.wait()
        for task in jobs.tasks(job, kind):
            # If an old card is back, or a budget is wrongly spent, the checker finds the job undone.
            with ignoring("capability_not_found", "invalid_params", "budget_exceeded"):
                sent = self._send(job, task)
                if kind == "story":
                    self._follow(job, sent["task_id"] if isinstance(sent, dict) else sent.id)

    def _follow(self, job, task_id):
        """Two readers in three go through a gateway."""
        events = (
            self._followers[job % 2].stream(task_id) if job % 3 else submit_task.AsyncResult(task_id).stream_async()
        )
        self.readers[job] = asyncio.run_coroutine_threadsafe(writer.read(events), shared_loop())

    def _send(self, job, task):
        """One job in five goes through a gateway. A producer that gets no answer sends the same key again."""
        while True:
            try:
                return self._clients[job % 2].submit(**task) if job % 5 == 0 else submit_task.delay(**task)
            except ReachError as error:
                if error.code not in ("store_unavailable", "gateway_unavailable"):
                    raise
                time.sleep(0.1)

    def unfinished(self):
        return open_ledger().server.client().execute_command("ZCARD", keys.INDEX + "OPEN")

    def unarchived(self):
        """The finished tasks that the archive lacks, or has with another ending, once it has had time to catch up."""
        with suppress(TimeoutError):
            eventually(lambda: not open_ledger().outbox.backlog().tasks, 60)
        db = open_ledger().server.client()
        ended = {(each.decode(), status) for status in FINAL for each in db.zrange(keys.INDEX + status, 0, -1)}
        with open_ledger().history.archive.database.reading(None) as sql:
            return sorted(ended - set(map(tuple, sql.exec_driver_sql("SELECT task_id, status FROM tasks"))))

    def accounts(self):
        used = zip(jobs.TENANTS, open_ledger().usage.of_tenants(jobs.TENANTS), strict=True)
        totals = {tenant: (usage.input_tokens, usage.cost_micros) for tenant, usage in used}
        return Accounts(totals, open_ledger().server.client().hkeys(keys.RESERVED))

    def attend_inbox(self):
        for row in handovers.page(open_ledger(), 500)[0]:
            job, handover_id = row["params"]["job"], row["handover_id"]
            with suppress(StoreUnavailable):
                if row["reason"] == "approval":
                    self.approved_at.setdefault(job, time.time())
                    decisions.resume(open_ledger(), handover_id, {}, "the campaign")
                elif row["reason"] == "possible_repeat":
                    if self._has_paid(job):  # if not, the first call is still to be settled
                        decisions.complete(open_ledger(), handover_id, "vouched for", "the campaign")
                        self.held_repeats += 1
                elif row["created_at"] + SETTLING_MS < time.time() * 1000:
                    if self._has_paid(job):
                        decisions.complete(open_ledger(), handover_id, "vouched for", "the campaign")
                    else:
                        decisions.resume(open_ledger(), handover_id, {}, "the campaign")
                    self.unknown_outcomes += 1

    def _has_paid(self, job):
        return self._bank.post("/", json={"paid": job}).json()["paid"]


class Celery(System):
    """Single steps only, on an agent that never fails, so that whatever goes wrong is the faults' doing."""

    kinds, moods, patience_s, acks_late = ("single",), "calm", 30, ""

    def __init__(self, stack, agent_url):
        os.environ.update(CHAOS_AGENT_URL=agent_url, CHAOS_ACKS_LATE=self.acks_late)
        from tests.chaos.bare_celery import work

        self._work = work
        options = ["-P", "threads", "-c", CONCURRENCY, "--without-gossip", "--without-mingle"]
        workers = [
            module("celery", "-A", "tests.chaos.bare_celery", "worker", *options, "-n", f"{n}@chaos") for n in range(2)
        ]
        super().__init__(stack, {"work": workers})

    def submit(self, job, kind):
        while True:
            with suppress(Exception):
                return self._work.delay(job)
            time.sleep(0.1)

    def unfinished(self):
        return open_ledger().server.client().execute_command("LLEN", "celery")


class CeleryAcksLate(Celery):
    acks_late = "yes"


SYSTEMS = {"reach": Reach, "celery": Celery, "celery-acks-late": CeleryAcksLate}
