"""`protocol: python`: the tool runs in a child of the worker, its host.

The worker itself only waits on a socket. So a tool that hangs can be killed, one that crashes is noticed at
once, and one that holds the interpreter for minutes cannot make its worker miss a heartbeat.
"""

import asyncio
import math
from dataclasses import dataclass

from reach_routing.common.errors import ReachError
from reach_routing.model.cards import Card
from reach_routing.model.outcomes import Kind, Outcome
from reach_tasks import event_loop
from reach_tasks.protocols.call import Call, Failed, Protocol
from reach_tasks.protocols.python.host_process import HostProcess
from reach_tasks.telemetry.logs import log

_FEWEST_SLOTS = 4
#: A replacement has this long to load, or ten times the longest good load if that is more.
_LOAD_S = 20


def default_slots(card: Card) -> int:
    return max(card.attempts_per_process, _FEWEST_SLOTS)


@dataclass(frozen=True)
class Program:
    """The agent class to run. It only ever comes from the worker's command line, never from Redis."""

    target: str
    digest: str
    slots: int
    attempts_per_process: int

    @property
    def processes(self) -> int:
        return math.ceil(self.slots / self.attempts_per_process)


class Adapter(Protocol):
    program: Program

    def __init__(self) -> None:
        self._hosts: list[HostProcess] = []
        self._longest_load_s = 0.0

    def prepare(self, card: Card) -> None:
        if not hasattr(self, "program"):
            raise ReachError(
                "invalid_agent", f"{card.agent_id} is a Python agent; start it with `reach worker module:AgentClass`"
            )
        event_loop.complete(self._load_first())

    def __call__(self, call: Call) -> Outcome:
        host = self._host_with_room()
        try:
            with host.holding(call):
                if complaint := event_loop.wait(host.loaded):
                    log.error("the agent's new process did not load", agent_id=call.card.agent_id, cause=complaint)
                    return Outcome(Kind.UNSERVED, "agent_unavailable", complaint, did_not_happen=True)
                self._longest_load_s = max(self._longest_load_s, host.load_s)
                try:
                    outcome = call.complete(host.run(call))
                except Failed as failed:
                    outcome = event_loop.complete(host.stop(call)) or failed.outcome
        finally:
            self._keep_enough(host)
        if outcome.kind is Kind.UNSERVED:  # its host has loaded other code than the worker did
            outcome.version = self.program.digest
        return outcome

    async def _load_first(self) -> None:
        """Starts the first hosts, with no time limit, since loading a model can take long."""
        for host in [self._start(None) for _ in range(self.program.processes)]:
            if complaint := await asyncio.shield(host.loaded):
                raise ReachError("invalid_agent", complaint)
            self._longest_load_s = max(self._longest_load_s, host.load_s)

    def _host_with_room(self) -> HostProcess:
        """Starts an extra host if all are full, as when an attempt that waits on a nested call has lent its slot."""
        while any(host.may_be_blocked for host in self._hosts) and not self._with_room():
            event_loop.sleep(0.005)
        return min(self._with_room(), key=_load, default=None) or self._replacement()

    def _with_room(self) -> list[HostProcess]:
        most = self.program.attempts_per_process
        return [host for host in self._hosts if host.is_open and not host.may_be_blocked and len(host.calls) < most]

    def _keep_enough(self, just_used: HostProcess) -> None:
        self._hosts = [host for host in self._hosts if host.is_open]
        if len(self._hosts) > self.program.processes and not just_used.calls:
            just_used.kill()
        while len(self._hosts) < self.program.processes:
            self._replacement()

    def _replacement(self) -> HostProcess:
        return self._start(max(_LOAD_S, 10 * self._longest_load_s))

    def _start(self, load_limit_s: float | None) -> HostProcess:
        self._hosts.append(HostProcess(self.program.target, self.program.attempts_per_process > 1, load_limit_s))
        return self._hosts[-1]


def _load(host: HostProcess) -> tuple[bool, int]:
    return not host.loaded.done(), len(host.calls)
