"""Durable agents: what a kill repeats, and what a checkpoint, a wake and a suspended step cost."""

import statistics
import time
from contextlib import ExitStack

from reach import submit_task
from reach.local.stack import eventually
from reach_tasks.lifecycle import waking
from tests.bench.durable_agent import two_kilobytes
from tests.bench.rig import ROOT, memory_mb, redis_bytes, round_trip, timed_ms

SUSPENDED = 100_000


def start(stack, slots=2):
    return stack.python_agent("tests.bench.durable_agent:Durable", slots, ROOT)


def kills(stack):
    calls, worker = stack.folder / "calls", start(stack)
    calls.touch()
    handle = submit_task.delay("work", {"path": str(calls)})
    for kill in range(1, 6):
        eventually(lambda kill=kill: calls.stat().st_size >= 10 * kill)
        stack.kill(worker)
        worker = start(stack)
    handle.get(timeout=60)
    yield f"60 checkpointed calls, with the worker killed in 5 of them: {calls.stat().st_size} calls"


def checkpoints(stack):
    start(stack, 1)

    def each_ms(count):
        return statistics.median(
            submit_task.delay("store", {"count": count}).get(timeout=60)["result"] for _ in range(5)
        )

    def wake_ms(ask):
        handle = submit_task.delay("wait", {"ask": ask})
        eventually(lambda: "waiting" in stack.ledger.reads.document(handle.id))
        sent = time.time()
        waking.answer(stack.ledger, handle.id, 1, "bench") if ask else waking.signal(
            stack.ledger, handle.id, "go", 1, "bench"
        )
        return (handle.get(timeout=60)["result"] - sent) * 1000

    yield f"A plain task's round trip: {round_trip('plain'):.2f} ms"
    yield f"A checkpoint of 2 KB: {each_ms(100):.2f} ms among 100, and {each_ms(1000):.2f} ms among 1,000"
    signal_ms, answer_ms = (statistics.median(wake_ms(ask) for _ in range(50)) for ask in (False, True))
    yield f"Until the tool runs again: {signal_ms:.2f} ms from a signal, and {answer_ms:.2f} ms from an answer"


def dbos_step(stack):
    from dbos import DBOS

    from tests.bench.peers.dbos import start_postgres

    step = DBOS.step()(two_kilobytes)

    @DBOS.workflow()
    def store(count):
        return timed_ms(lambda: [step() for _ in range(count)]) / count

    with ExitStack() as stack.cleanup:
        DBOS(config={"name": "bench", "system_database_url": start_postgres(stack), "log_level": "ERROR"})
        DBOS.launch()
        stack.cleanup.callback(DBOS.destroy)
        yield f"A DBOS step of 2 KB: {statistics.median(store(100) for _ in range(5)):.2f} ms among 100"


def suspended(stack):
    worker = start(stack)
    before_ms, before_bytes, before_mb = round_trip("plain", 1000), redis_bytes(), memory_mb(worker)
    for sent in range(2000, SUSPENDED + 1, 2000):
        submit_task.delay_many([{"capability": "wait"}] * 2000)
        eventually(lambda sent=sent: stack.ledger.waits.by_agent().get("durable", 0) >= sent - 2000, 120)
    eventually(lambda: stack.ledger.waits.by_agent()["durable"] == SUSPENDED, 120)
    yield f"{SUSPENDED:,} suspended tasks: {(redis_bytes() - before_bytes) / SUSPENDED:,.0f} bytes each"
    yield f"Their worker: {before_mb:.0f} MB before, and {memory_mb(worker):.0f} MB with them"
    yield f"A plain task's round trip: {before_ms:.2f} ms before, and {round_trip('plain', 1000):.2f} ms beside them"


ALL = (kills, checkpoints, dbos_step, suspended)
