"""Submitting from asyncio. Concurrent submissions on one event loop are stored as a batch, on a thread."""

import asyncio
from contextvars import Context

from reach_routing.common.errors import ReachError
from reach_routing.workflows.submissions import Submission
from reach_tasks.ledger import Ledger
from reach_tasks.lifecycle.submit import Outcome, submit_many
from reach_tasks.lifecycle.task_record import Origin
from reach_tasks.telemetry import tracing

_Waiting = list[tuple[Submission, Origin, "asyncio.Future[Outcome]"]]
#: For each loop that has submissions under way: those that wait to be sent, and the task that sends them.
_senders: dict[tuple[asyncio.AbstractEventLoop, Ledger], tuple[_Waiting, "asyncio.Task[None]"]] = {}


async def submit_async(ledger: Ledger, submission: Submission, origin: Origin) -> str:
    """If this is cancelled once its task has been sent, the task runs."""
    loop = asyncio.get_running_loop()
    origin.head |= tracing.under(tracing.current())
    if (key := (loop, ledger)) not in _senders:
        waiting: _Waiting = []
        _senders[key] = waiting, loop.create_task(_send_all(ledger, waiting), context=Context())
    answer: asyncio.Future[Outcome] = loop.create_future()
    _senders[key][0].append((submission, origin, answer))
    if isinstance(outcome := await answer, ReachError):
        raise outcome
    return outcome


async def _send_all(ledger: Ledger, waiting: _Waiting) -> None:
    loop = asyncio.get_running_loop()
    sent: _Waiting = []
    try:
        await asyncio.sleep(0)  # under an eager task factory, nothing waits yet
        while sent := [each for each in waiting if not each[2].done()]:
            waiting.clear()
            batch = [(submission, origin) for submission, origin, _ in sent]
            outcomes = await loop.run_in_executor(None, submit_many, ledger, batch)
            for (_, _, answer), outcome in zip(sent, outcomes, strict=True):
                if not answer.done():
                    answer.set_result(outcome)
    except Exception as fault:
        for _, _, answer in sent + waiting:
            if not answer.done():
                answer.set_exception(fault)
    finally:
        del _senders[loop, ledger]
        for _, _, answer in sent + waiting:
            answer.cancel()
