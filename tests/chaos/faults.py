"""The faults, one at a time, in a seeded order."""

import random
import signal
import time

from reach_tasks.ledger import open_ledger
from tests.chaos.checker import TIMED, Fault

#: Longer than a lease, so that a frozen worker loses its steps.
FREEZE_S = 5
#: After a kill, the time in which its steps must restart. No other fault falls in it, so that the figure is the kill's.
QUIET_S = 5
ROUND = [
    ("kill", "work"),
    ("kill", "model"),
    ("kill", "shop"),
    ("kill", "writer"),
    ("kill", "bank"),
    ("kill", "redis"),
    ("kill", "control"),
    ("cut", "archive"),
    ("freeze", "work"),
    ("cut", "redis"),
    ("kill", "gateway"),
    ("kill", "work"),
    ("freeze", "redis"),
    ("restart", "work"),
    ("kill", "provider"),
    ("restart", "shop"),
    ("freeze", "bank"),
    ("freeze", "writer"),
    ("freeze", "gateway"),
    ("freeze", "control"),
    ("restart", "redis"),
]


class Saboteur:
    def __init__(self, stack, system, seed):
        self.stack, self.system, self.dice, self.faults = stack, system, random.Random(seed), []

    def run(self, is_over):
        """The first round has every kind of fault, with the worst first. Later rounds are shuffled."""
        coming = list(ROUND)
        while not is_over():
            coming = coming or self.dice.sample(ROUND, len(ROUND))
            action, target = coming.pop(0)
            pause, replica = self.dice.uniform(1, 2), self.dice.randrange(2)
            if target == "redis" or target in self.system.processes or (target == "archive" and self.system.archive):
                time.sleep(pause)
                began = time.time()
                self._strike_redis(action) if target == "redis" else self._strike(action, target, replica)
                self.faults.append(Fault(action, target, began, time.time()))
                if action == "kill" and target in TIMED:
                    time.sleep(max(began + QUIET_S - time.time(), 0))
                self.system.start_what_has_died()

    def _strike(self, action, target, replica):
        if target == "archive":
            self.system.archive.stop()
            time.sleep(FREEZE_S)
            self.system.archive.start()
            return
        process = self.system.processes[target][replica]
        if action == "freeze":
            self._freeze(process, FREEZE_S)
        else:
            self._end(process, action)
            self.system.start_what_has_died()

    def _strike_redis(self, action):
        if action == "freeze":
            self._freeze(self.stack.redis, FREEZE_S)
        elif action == "cut":
            for kind in ("pubsub", "normal"):
                open_ledger().server.client().execute_command("CLIENT", "KILL", "TYPE", kind)
        else:
            self._end(self.stack.redis, action)
            time.sleep(1)
            self.stack.start_redis()

    def _freeze(self, process, seconds):
        self.stack.kill(process, signal.SIGSTOP)
        time.sleep(seconds)
        self.stack.kill(process, signal.SIGCONT)

    def _end(self, process, action):
        self.stack.kill(process, signal.SIGKILL if action == "kill" else signal.SIGTERM)
        process.wait(60)
