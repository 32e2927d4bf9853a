"""The archive: large payloads through a small Redis, searches in a large archive, and its cost to a batch."""

import os
import time

from reach import get_task, submit_task
from reach.local.stack import eventually
from reach_tasks.archive.rows import label
from reach_tasks.ledger import keys
from reach_tasks.ledger.filters import Filter, Moment
from tests.archives import Postgres, Sqlite
from tests.bench.rig import PARAMS, apply, card, cpu_s, median_ms

#: BENCH_SHARE=0.25 measures a quarter of each size.
SHARE = float(os.environ.get("BENCH_SHARE", 1))
#: In the filled archive, task n has the value `n % m` of each.
SPREAD = {"status": 2, "agent": 7, "agent_version": 3, "tenant": 101, "capability": 11}
OWN_VALUES = 50


def archive_room(stack):
    count, most = int(20_000 * SHARE), (256 * 2**20)
    db = stack.ledger.server.client()
    db.config_set("maxmemory", most)
    with Sqlite() as archive:
        stack.configure(archive_url=archive.url)
        apply(card(stack, "large", seconds="shout"))
        stack.workers("large", concurrency=32)
        control = stack.control()
        began, ends = time.monotonic(), {}
        while len(ends) < count:
            eventually(lambda: db.zcard(keys.INDEX + "OPEN") + db.zcard(keys.OUTBOX) < 400, 60)
            texts = [os.urandom(25_000).hex() for _ in range(50)]
            sent = submit_task.delay_many([{"capability": "large", "params": {"text": each}} for each in texts])
            ends |= {each.id: text[-20:].upper() for each, text in zip(sent, texts, strict=True)}  # none is an error
        eventually(lambda: not db.zcard(keys.INDEX + "OPEN") + db.zcard(keys.OUTBOX), 60)
        seconds, peak = time.monotonic() - began, db.info("memory")["used_memory_peak"]
        yield f"{count:,} tasks of 50 KB each way, none refused: {count / seconds:.0f} a second, {peak >> 20} MB peak"
        stack.kill(control)
        assert all(get_task(task_id)["result"].endswith(end) for task_id, end in ends.items())
        yield "all are readable"


def archive_cost(stack):
    count = int(10_000 * SHARE)
    apply(card(stack, "small"))
    for kind in (None, Sqlite, Postgres):
        with (kind or Sqlite)() as archive:
            stack.configure(archive_url=archive.url if kind else "")
            stack.ledger.server.client().unlink(keys.ARCHIVE, *(keys.INDEX + each for each in ("SUCCEEDED", "OPEN")))
            processes = [*stack.workers("small", concurrency=64), stack.control()]
            _batch(stack, 200)
            used = cpu_s(stack.redis, *processes) + time.process_time()
            seconds, behind = _batch(stack, count)
            used = cpu_s(stack.redis, *processes) + time.process_time() - used
            name = kind.__name__ if kind else "no archive"
            yield f"{count:,} small tasks, {name}: {seconds:.1f} s, {used:.1f} s of CPU, copied {behind:.1f} s later"
            for each in processes:
                stack.kill(each)


def _batch(stack, count):
    db, began = stack.ledger.server.client(), time.monotonic()
    submit_task.delay_many([{"capability": "small", "params": PARAMS}] * count)
    eventually(lambda: not db.zcard(keys.INDEX + "OPEN"), 300)
    ended = time.monotonic()
    eventually(lambda: not db.zcard(keys.OUTBOX), 300)
    return ended - began, time.monotonic() - ended


def archive_search(stack):
    sizes = (10_000, int(1_000_000 * SHARE))
    filters = {
        "none": Filter(),
        "status": Filter(status="FAILED"),
        "agent": Filter(agent="1"),
        "version": Filter(agent_version="1"),
        "tenant": Filter(tenant="1"),
        "capability": Filter(capability="1"),
        "session": Filter(session="1"),
        "trace": Filter(trace="1"),
        "metadata": Filter(metadata={"order": "1"}),
        "no match": Filter(agent="nobody"),
        "old": Filter(agent="1", until=Moment(at=5000)),
        "two common": Filter(agent="1", status="FAILED"),
        "common and rare": Filter(status="FAILED", session="1"),
        "three": Filter(agent="1", capability="1", status="FAILED"),
    }
    for kind in (Sqlite, Postgres):
        with kind() as archive:
            stack.configure(archive_url=archive.url)
            times = []
            for first, last in zip((0, sizes[0]), sizes, strict=True):
                _fill(stack.ledger.history.archive.database, first + 1, last)
                times.append({name: _first_page_ms(stack, each) for name, each in filters.items()})
            each = ", ".join(f"{name} {times[0][name]:.1f} → {times[1][name]:.1f}" for name in filters)
            worst = max(times[1][name] / times[0][name] for name in filters)
            yield f"{kind.__name__}, first page among {sizes[0]:,} → {sizes[1]:,}, in ms: {each}; {worst:.1f} × at most"


def _first_page_ms(stack, wanted):
    return median_ms(lambda: stack.ledger.search.page(wanted, 50), 15)


def _fill(database, first, last):
    """By SQL, with the rows and labels that a search reads. A few tasks have a session, trace and order each."""
    numbers = f"WITH RECURSIVE s(n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM s WHERE n < {last})"
    summary = '{"padding": "' + "x" * 280 + '"}'
    with database.writing(None) as connection:
        run = connection.exec_driver_sql
        run(
            f"{numbers} INSERT INTO tasks (task_id, status, name, owner, tenant, trace_id, input_tokens, output_tokens,"
            " cost_micros, created_at, ended_at, expires_at, summary)"
            f" SELECT 't' || n, '', '', '', '', '', 0, 0, 0, n, n, n, '{summary}' FROM s"
        )
        for name, spread in SPREAD.items():
            values = ("SUCCEEDED", "FAILED") if name == "status" else map(str, range(spread))
            cases = " ".join(f"WHEN {place} THEN {label(name, value)}" for place, value in enumerate(values))
            chosen = f"CASE n - n / {spread} * {spread} {cases} END"
            run(f"{numbers} INSERT INTO task_labels SELECT {chosen}, n, 't' || n FROM s")
        for name in ("session", "trace", "metadata.order") if first == 1 else ():
            for n in range(1, OWN_VALUES):
                run(f"INSERT INTO task_labels VALUES ({label(name, str(n))}, {n}, 't{n}')")
        if not database.is_sqlite:  # as autovacuum would
            run("ANALYZE")


ALL = [archive_room, archive_cost, archive_search]
