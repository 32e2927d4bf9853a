"""One host process, as its worker's event loop sees it: its attempts, and when it must be killed."""

import asyncio
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from reach_routing.model import outcomes
from reach_routing.model.outcomes import Kind, Outcome
from reach_tasks import host_frames
from reach_tasks.host_frames import Frame
from reach_tasks.protocols.call import Call
from reach_tasks.protocols.process_group import ProcessGroup

#: How long a host has to answer a STOP, and how long the tool then has to clean up.
_ANSWER_S, _CLEAN_UP_S = 5, 2
#: Stands for the lease of the attempt that blocked the loop, when the host is killed before it says which.
_ANOTHER = "another"
_CUT_OFF = replace(outcomes.lost("another attempt held up its process"), is_excused=True)


class HostProcess(asyncio.Protocol):
    """A child process that runs the agent's tools: several attempts at once if `is_shared`, else one."""

    def __init__(self, target: str, is_shared: bool, load_limit_s: float | None) -> None:
        self._loop, self._is_shared, self._began = asyncio.get_running_loop(), is_shared, time.monotonic()
        #: Resolves to "" once the class has loaded, or else to the error.
        self.loaded: asyncio.Future[str] = self._loop.create_future()
        self.load_s = 0.0
        #: Whether it takes more attempts.
        self.is_open = True
        #: The calls that it has been given, by lease.
        self.calls: dict[str, Call] = {}
        self._outcomes: dict[str, asyncio.Future[Outcome]] = {}
        #: The pending answer to each STOP: the lease of the attempt that blocks the host's event loop, or None.
        self._answers: dict[str, asyncio.Future[str | None]] = {}
        #: By lease, the tools that still run after a STOP: whether their time to clean up is over.
        self._stopping: dict[str, bool] = {}
        self._reader = host_frames.Reader()
        self._ending: Outcome | None = None
        self._transport: asyncio.WriteTransport
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-P", "-u", "-m", "reach_tasks.agents.host", target, str(theirs.fileno())]
            self._group = ProcessGroup(
                [*command, *["shared"] * is_shared], stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()]
            )
        self._connecting = self._loop.create_task(self._loop.create_unix_connection(lambda: self, sock=ours))
        if load_limit_s:
            self._loop.call_later(load_limit_s, self._fail_load, f"it did not load within {load_limit_s:.0f} s")

    @property
    def may_be_blocked(self) -> bool:
        """Whether the host has yet to answer a STOP."""
        return self.is_open and bool(self._answers)

    @contextmanager
    def holding(self, call: Call) -> Iterator[None]:
        self.calls[call.lease] = call
        try:
            yield
        finally:
            del self.calls[call.lease]
            self._kill_if_unwanted()

    async def run(self, call: Call) -> Outcome:
        lease = call.lease
        if self._ending:
            return replace(self._ending, did_not_happen=True, is_excused=True)
        self._outcomes[lease] = self._loop.create_future()
        self._transport.write(host_frames.written(Frame.RUN, lease, call.traceparent, call.request()))
        return await self._outcomes[lease]

    async def stop(self, call: Call) -> Outcome | None:
        """Stops a timed-out or cancelled attempt. If another attempt blocked it, returns an outcome that excuses it."""
        lease = call.lease
        if not self._outcomes.pop(lease, None) or self._ending:
            return None
        if not self._is_shared or (blocker := await self._ask_to_stop(lease)) == lease:
            self.kill()
        elif blocker is None:
            own_timeout_s = max((call.ends or 0) - time.monotonic(), 0)
            self._loop.call_later(_CLEAN_UP_S, self._after_clean_up, lease)
            self._loop.call_later(max(own_timeout_s, _CLEAN_UP_S), self._close_if_running, lease)
        else:
            self.is_open = False  # the blocker has until its own timeout
            if blocker not in self.calls:
                self.kill()
            return replace(_CUT_OFF)
        return None

    def kill(self) -> None:
        """Kills the host and any process that its tools started, which would else run on beside the next attempt."""
        self._end(_CUT_OFF)

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        for frame in self._reader.feed(data):
            match frame:
                case Frame.CHUNK, lease, None if lease in self._outcomes:
                    self.calls[lease].stream.reset()
                case Frame.CHUNK, lease, chunk if lease in self._outcomes:
                    self.calls[lease].stream.add(chunk.encode())
                case Frame.REPLY, lease, reply:
                    self._stopping.pop(lease, None)
                    _resolve(self._outcomes.pop(lease, None), _outcome_of(reply))
                case Frame.STOPPING, lease:
                    _resolve(self._answers.get(lease), None)
                case Frame.BLOCKED, lease, blocker:
                    _resolve(self._answers.get(lease), blocker)
                case Frame.LOADED, "":
                    self.load_s = time.monotonic() - self._began
                    _resolve(self.loaded, "")
                case Frame.LOADED, complaint:
                    self._fail_load(complaint)

    def connection_lost(self, error: Exception | None) -> None:
        self._end(outcomes.lost("its process died"))

    async def _ask_to_stop(self, lease: str) -> str | None:
        """Returns the lease of the attempt that blocks the loop, if any. With no answer, this attempt is blamed."""
        self._answers[lease] = self._loop.create_future()
        self._stopping[lease] = False
        self._transport.write(host_frames.written(Frame.STOP, lease))
        try:
            return await asyncio.wait_for(self._answers[lease], _ANSWER_S)
        except TimeoutError:
            return lease
        finally:
            del self._answers[lease]

    def _after_clean_up(self, lease: str) -> None:
        if lease in self._stopping:
            self._stopping[lease] = True
            self._kill_if_unwanted()

    def _close_if_running(self, lease: str) -> None:
        if lease in self._stopping:
            self.is_open = False
            self._kill_if_unwanted()

    def _kill_if_unwanted(self) -> None:
        if not self.calls and (not self.is_open or any(self._stopping.values())):
            self.kill()

    def _fail_load(self, complaint: str) -> None:
        if not self.loaded.done():
            self.loaded.set_result(complaint)
            self.kill()

    def _end(self, outcome: Outcome) -> None:
        if self._ending:
            return
        self._ending, self.is_open = outcome, False
        self._group.kill()
        while self._outcomes:
            _resolve(self._outcomes.popitem()[1], replace(outcome))
        for answer in self._answers.values():
            _resolve(answer, _ANOTHER if outcome is _CUT_OFF else None)
        self._loop.run_in_executor(None, self._group.wait).add_done_callback(self._after_exit)

    def _after_exit(self, _: object) -> None:
        _resolve(self.loaded, f"the agent's process exited as it started, with status {self._group.child.returncode}")
        self._connecting.add_done_callback(lambda _: self._transport.close())


def _outcome_of(reply: Any) -> Outcome:
    """Unlike a remote agent, a host may suspend its step until a nested call ends."""
    match reply:
        case {"status": "suspend", "wait": {"call": task_id}}:
            return Outcome(Kind.SUSPENDED, awaited_call=task_id, usage=reply.get("usage"))
    return outcomes.of_reply(reply)


def _resolve(future: "asyncio.Future[Any] | None", value: object) -> None:
    if future and not future.done():
        future.set_result(value)
