import sys
from pathlib import Path

import httpx

from reach import submit_task
from reach.local.listening import free_port, is_open
from reach.testing import eventually
from reach_tasks.fleet import changing
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import handovers


class Server:
    """One of the servers beside this file, in a process of its own."""

    def __init__(self, stack, name):
        self.stack, self.script, self.port = stack, Path(__file__).with_name(f"{name}_server.py"), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
        self.start()

    def start(self):
        self.process = self.stack.run([sys.executable, "-P", str(self.script), str(self.port)], "remote")
        eventually(lambda: is_open(self.port) or self.process.poll() is not None, 120)
        assert self.process.poll() is None, self.stack.log_of(self.process)

    def stop(self):
        self.stack.kill(self.process)

    def seen(self, **wanted):
        return [each for each in self.http.get("/seen").json() if wanted.items() <= each.items()]

    def events(self, tag):
        return [each["event"] for each in self.seen(tag=tag)]


def apply(*cards, **sections):
    return changing.apply(open_ledger(), changing.FleetFile.read({"agents": list(cards), **sections}), "test")


def run(capability, **params):
    return submit_task.delay(capability, params).get(timeout=60, propagate=False)


def start(capability, **params):
    return submit_task.delay(capability, params).id


def handover_of(task_id):
    return eventually(
        lambda: next((row for row in handovers.page(open_ledger(), 100)[0] if row["task_id"] == task_id), None)
    )


def attempts(task):
    return task["steps"]["main"]["attempts"]
