"""A task is the same in either store, and nothing is lost between them."""

import asyncio
import os
from contextlib import contextmanager

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from reach import File, ReachError, get_task, submit_task
from reach.gateway.blocking import blocking
from reach.local.fakes import Answer
from reach.local.stack import eventually
from reach_routing.fleet.access import Grant
from reach_tasks.archive import store, tables
from reach_tasks.files import contents
from reach_tasks.fleet import tokens
from reach_tasks.ledger import copies, keys, reads
from reach_tasks.ledger.filters import Filter, Moment
from reach_tasks.lifecycle import feedback, file_erasure, managing, reading, reruns, step_details, waking
from reach_tasks.reports import doctor
from tests.archives import Sqlite
from tests.reach.cli.inline import reach, reach_json

ODD = {"list": [], "map": {}, "big": 2**63 + 1, "text": "é😀\x00'%_\\", "long": "\x00é" * 2000}


def refusal(action, *args, **options):
    with pytest.raises(ReachError) as caught:
        action(*args, **options)
    return caught.value.code


def found(site, page_size=200, **wanted):
    return [row["task_id"] for row in site.ledger.search.all(Filter(**wanted), page_size)]


def archived_status(site, task_id):
    return site.sql("SELECT status FROM tasks WHERE task_id = :id", id=task_id)


@contextmanager
def meanwhile(owner, method, action):
    """Does `action` just before the next call of the method."""
    real = getattr(owner, method)

    def first(*args, **options):
        patch.undo()
        action()
        return real(*args, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, method, first)
        yield
        assert getattr(owner, method) == real


def test_the_migrations_make_the_tables_that_the_code_uses(site):
    with site.ledger.history.archive.database.reading(None) as connection:
        options = {"version_table": "archive_version", "include_name": lambda name, *_: name != "padding"}
        context = MigrationContext.configure(connection, opts=options)
        assert (context.get_current_revision(), compare_metadata(context, tables.schema)) == (tables.REVISION, [])


@pytest.mark.parametrize("session", [None, "chat\x00"])
def test_a_task_reads_the_same_from_the_archive_and_when_it_is_back(site, session, monkeypatch):
    monkeypatch.setattr(copies, "_PAGE", 10 if session else 500)
    monkeypatch.setattr(reads, "_PAGE_EVENTS", 10 if session else 500)
    steps = [{"id": "each", "capability": "echo", "for_each": "params.items"}, {"id": "last", "capability": "other"}]
    params = ODD | {"items": list(range(12 if session else 2))}
    task_id = site.run_task(None, params, steps=steps, metadata=ODD, session_id=session)

    def seen():
        with site.http() as http:
            over_http = [http.get(f"/v1/tasks/{task_id}{path}").text for path in ("", "/steps/each[1]")]
        return [
            reading.with_input(site.ledger, task_id),
            reading.events(site.ledger, task_id),
            step_details.get_step(site.ledger, task_id, "last"),
            submit_task.AsyncResult(task_id).get(timeout=5),
            next(site.ledger.search.all(Filter(capability="other"))),
            over_http,
        ]

    before, opened = seen(), site.ledger.history.open(task_id)
    site.put_away()
    assert not site.db.keys(f"*{task_id}*") and not site.db.keys(keys.SESSION_BLOBS + "*")
    assert seen() == before and before[0]["params"] == params and not site.in_redis(task_id)
    assert opened.metadata == ODD and opened.result("last") == before[2]["result"]
    assert refusal(managing.cancel, site.ledger, task_id, "me") == "task_finished"
    assert refusal(waking.signal, site.ledger, task_id, "go", None, "me") == "task_finished"
    assert feedback.rate(site.ledger, task_id, "bad")["counted"] and site.in_redis(task_id)
    assert seen()[2:] == before[2:]
    site.put_away()
    assert site.sql("SELECT rating FROM tasks WHERE task_id = :id", id=task_id) == [("bad",)]


def test_a_failed_workflows_agent_is_the_one_that_failed_in_old_rows_too(site):
    steps = [
        {"id": "bad", "capability": "other", "params": {"fail": True}},
        {"id": "good", "capability": "echo", "for_each": "[1]"},
    ]
    task_id, database = site.run_task(None, steps=steps), site.ledger.history.archive.database
    site.copy()
    agent = "SELECT agent_id, agent_version FROM tasks WHERE task_id = :id"
    assert site.sql(agent, id=task_id) == [("b", "7")] and next(site.ledger.search.all(Filter()))["agent_id"] == "b"
    site.sql("UPDATE tasks SET agent_id = 'a', agent_version = '1' WHERE task_id = :id", id=task_id)
    site.sql("UPDATE archive_version SET version_num = '1'")
    database._is_migrated = False
    assert site.sql(agent, id=task_id) == [("b", "7")]


def test_the_start_of_an_id_finds_an_archived_task_and_never_another(site):
    def run(task_id):
        return site.wait(submit_task.apply_async(["echo"], task_id=task_id).id)["task_id"]

    old, named = run("abcd1111-0000-0000-0000-000000000000"), run("order-1")
    site.put_away()
    assert reach_json("status", "abcd")["task_id"] == old
    run("abcd2222-0000-0000-0000-000000000000"), run("order-12")
    assert "ambiguous" in reach("delete", "abcd", status=1).stderr
    assert reach_json("delete", named) == {"task_id": named, "deleted": True}


def test_a_stream_outlasts_its_tasks_time_in_redis_until_a_delete(site):
    task_id = site.run_task("buy", {"note": "streamed"})
    site.copy()
    site.db.zadd(keys.LEAVING, {task_id: 0})
    site.ledger.outbox.evict(0)
    chunk, end = submit_task.AsyncResult(task_id).stream(timeout=10)
    assert (site.in_redis(task_id), chunk["data"], end["type"]) == (False, "buying", "end")
    assert 0 < site.db.ttl(keys.STREAM + task_id) <= 3600
    managing.delete(site.ledger, task_id)
    assert not site.db.exists(keys.STREAM + task_id)


def test_a_retry_brings_back_nested_calls_so_that_none_pays_twice(site):
    site.fakes["flaky"].answers(Answer(status=422))
    note = os.urandom(600).hex()
    task_id = site.run_task("buy", {"note": note})
    site.put_away()
    assert not site.db.keys(keys.TASK + "*") and refusal(reruns.rerun, site.ledger, task_id) == "would_repeat"
    [payment] = found(site, trace=get_task(task_id)["trace_id"], status="SUCCEEDED")
    assert refusal(managing.delete, site.ledger, payment) == "task_unfinished"
    site.fakes["flaky"].answers("fine")
    managing.retry(site.ledger, task_id, "me")
    assert task_id not in found(site, status="FAILED")
    task = site.wait(task_id)
    assert (task["result"], task["usage"]["cost_usd"]) == ([{"note": note}, "fine"], 0.5)
    assert [call["params"] for call in site.fakes["a"].calls].count({"note": note}) == 1
    site.put_away()
    assert len(found(site, trace=task["trace_id"], status="SUCCEEDED")) == 3
    managing.delete(site.ledger, task_id)
    assert found(site, trace=task["trace_id"]) == [] and refusal(get_task, task_id) == "task_not_found"


@pytest.mark.parametrize("when", [(store.Archive, "writing"), (store.Writer, "put")], ids=["read", "checked"])
def test_a_task_that_is_retried_while_it_is_copied_ends_right_in_both(site, when):
    site.fakes["flaky"].answers(Answer(status=422))
    task_id = site.run_task("flaky")
    site.fakes["flaky"].answers("fine")
    with meanwhile(*when, lambda: managing.retry(site.ledger, task_id, "me") and site.wait(task_id)):
        site.ledger.outbox.copy()
    site.ledger.outbox.evict(10**9)
    assert site.in_redis(task_id)
    site.put_away()
    assert archived_status(site, task_id) == [("SUCCEEDED",)] and get_task(task_id)["result"] == "fine"


@pytest.mark.parametrize("when", [(store.Archive, "writing"), (store.Writer, "put")], ids=["read", "checked"])
def test_a_task_that_is_deleted_while_it_is_copied_is_gone_from_both(site, when):
    task_id = site.run_task("echo")
    with meanwhile(*when, lambda: site.ledger.tasks.delete(task_id)):  # and its deleter gets no further
        site.ledger.outbox.copy()
    assert refusal(get_task, task_id) == "task_not_found" and task_id not in found(site)
    site.ledger.outbox.erase_deleted()
    assert archived_status(site, task_id) == [] and not site.db.exists(keys.ERASING)


def test_a_task_that_is_deleted_on_its_way_back_stays_deleted(site):
    task_id = site.run_task("echo")
    site.put_away()
    with meanwhile(site.ledger.history._copies, "restore", lambda: managing.delete(site.ledger, task_id)):
        assert refusal(feedback.rate, site.ledger, task_id, "good") == "task_not_found"
    assert not site.in_redis(task_id) and not site.db.keys(keys.STAGED + "*")


def test_a_writer_that_dies_after_its_commit_leaves_one_copy(site):
    task_id = site.run_task("echo")
    site.copy()
    site.db.zadd(keys.OUTBOX, {task_id: get_task(task_id)["ended_at"]})
    assert found(site).count(task_id) == 1
    site.put_away()
    assert found(site, agent="a").count(task_id) == 1 and not site.in_redis(task_id)


def test_work_goes_on_while_the_archive_is_away_and_nothing_is_called_missing(site):
    def send(n=1):
        return submit_task.delay("echo", {"n": n}, idempotency_key="k").id

    async def queued_in_a_gateway(*task_ids):
        return await asyncio.gather(*(blocking(reading.get_task, each) for each in task_ids), return_exceptions=True)

    old, named = site.wait(send())["task_id"], site.wait(submit_task.apply_async(["echo"], task_id="mine").id)
    site.put_away()
    site.archive.stop()
    try:
        new = site.run_task("echo")
        assert send() == old and refusal(send, 2) == "idempotency_conflict"
        assert submit_task.apply_async(["echo"], task_id="mine").id == "mine" and not site.in_redis("mine")
        needing = [(get_task, old), (get_task, "unknown"), (managing.delete, site.ledger, new), (site.copy,)]
        assert {refusal(*each) for each in needing} == {refusal(found, site)} == {"store_unavailable"}
        assert found(site, status="RUNNING") == []
        assert asyncio.run(queued_in_a_gateway(*[old] * 20, new))[-1] == get_task(new)
        site.ledger.outbox.evict(10**9)
        assert get_task(new)["status"] == "SUCCEEDED" and site.db.ttl(keys.TASK + new) == -1
        assert [each["level"] for each in doctor.diagnose(site.ledger) if each["subject"] == "archive"] == ["problem"]
    finally:
        site.archive.start()
    site.put_away()
    assert get_task(new)["status"] == "SUCCEEDED" and get_task("mine") == named
    managing.delete(site.ledger, old)
    assert refusal(send) == "idempotency_conflict"


def test_a_process_with_no_url_or_another_archive_says_so(site, tmp_path):
    task_id = site.run_task("echo")
    site.put_away()
    try:
        for url in ("", f"sqlite:///{tmp_path}/other.db"):
            site.configure(archive_url=url)
            assert refusal(get_task, task_id) == refusal(managing.delete, site.ledger, task_id) == "store_unavailable"
    finally:
        site.configure(archive_url=site.archive.url)


def test_every_filter_finds_the_same_in_both_stores(site):
    text, since = 'it\'s "50%"_/\\ \x00é', Moment(at=site.ledger.server.now_ms())
    one = site.run_task("repeat", session_id=text, metadata={"a=b.c": text, "n": 7, "yes": True})
    two = site.run_task("other", {"fail": True}, tenant="acme", metadata={"n": "7", "pad": "x" * 500})
    steps = [{"id": "x", "capability": "echo"}, {"id": "y", "capability": "other"}]
    both = site.run_task(None, steps=steps, tenant="acme")
    cases = [
        ({}, [both, two, one]),
        ({"session": text}, [one]),
        ({"session": "%"}, []),
        ({"metadata": {"a=b.c": text, "yes": "true"}}, [one]),
        ({"metadata": {"n": "7"}}, [two, one]),
        ({"capability": "ECHO"}, [both, one]),
        ({"capability": "ech"}, []),
        ({"capability": "repeat"}, [one]),
        ({"tenant": "acme", "status": "succeeded"}, [both]),
        ({"agent_version": "7"}, [both, two]),
        ({"agent": "a", "agent_version": "1"}, [both, one]),
        ({"agent": "a", "agent_version": "7"}, []),
        ({"trace": get_task(two)["trace_id"]}, [two]),
        ({"until": Moment(at=get_task(two)["ended_at"])}, [one]),
        ({"owner": "ann"}, []),
    ]
    rows = list(site.ledger.search.all(Filter(since=since)))
    assert rows[1]["error"] == get_task(two)["error"] is not None
    for move in (lambda: None, site.copy, site.put_away):
        move()
        for wanted, expected in cases:
            assert found(site, 1, since=since, **wanted) == found(site, since=since, **wanted) == expected, wanted
        assert list(site.ledger.search.all(Filter(since=since))) == rows
    with site.http() as http:
        listed = http.get("/v1/tasks", params={"metadata.a=b.c": text, "agent_version": "1", "since": "1h"})
        assert [row["task_id"] for row in listed.json()] == [one]
        assert http.get("/v1/tasks?since=soon").status_code == 422


def test_filters_cancel_retry_and_rerun_what_they_match(site):
    batch = {"metadata": {"batch": "b"}, "tenant": "acme"}
    late = submit_task.apply_async(["other"], batch, countdown=600).id
    good, paid = site.run_task("echo", ODD, budget_usd=2, **batch), site.run_task("pay", **batch)
    bad = site.run_task("echo", {"fail": True}, **batch)
    site.put_away()
    chosen = ("--metadata", "batch=b")
    assert [row["task_id"] for row in reach_json("retry", *chosen, "--dry-run")] == [bad] and not site.in_redis(bad)
    assert paid in reach("rerun", *chosen, "--dry-run").stderr
    again = {row["rerun_of"]: site.wait(row["task_id"]) for row in reach_json("rerun", *chosen)}
    assert again.keys() == {good, bad} and (again[good]["result"], again[good]["tenant"]) == (ODD, "acme")
    assert site.ledger.history.open(again[good]["task_id"]).state.budget == 2_000_000
    assert reach_json("cancel", *chosen, "--capability", "other") == [{"task_id": late}]
    for words in (["cancel"], ["cancel", good, *chosen], ["rerun", "--metadata", "batch"]):
        reach(*words, status=2)
    assert "is empty" in reach("cancel", "--tenant", "", status=1).stderr


def test_retry_and_rerun_take_their_options_from_the_body_or_the_query(site):
    paid, bad = site.run_task("pay"), site.run_task("echo", {"fail": True})
    with site.http() as http:
        for query, body, status in (
            ("", {}, 409),
            ("", {"repeat": True}, 202),
            ("?repeat=true", None, 202),
            ("?repeat=false", {"repeat": True}, 422),
            ("", {"repaet": True}, 422),
        ):
            assert http.post(f"/v1/tasks/{paid}/rerun{query}", json=body).status_code == status, (query, body)
        assert http.post(f"/v1/tasks/{bad}/cancel", json={"retries": 1}).status_code == 412
        assert http.post(f"/v1/tasks/{bad}/retry?budget_usd=-1").status_code == 422
        assert http.post(f"/v1/tasks/{bad}/retry?retries=0", json={"budget_usd": 5}).status_code == 200
    assert site.ledger.history.open(bad).state.budget == 5_000_000
    eventually(lambda: not found(site, is_finished=False))


def test_a_rerun_has_its_owner_and_the_rights_that_it_has_now(site):
    def token(name, role="producer", **grant):
        return tokens.create(site.ledger, Grant(name=name, role=role, **grant).holder())["token"]

    with site.http(token("shop")) as shop, site.http(token("rival")) as rival, site.http(token("op", "operator")) as op:
        task_id = shop.post("/v1/tasks?wait=60", json={"steps": [{"id": "x", "capability": "echo"}]}).json()["task_id"]
        site.put_away()
        assert rival.get("/v1/tasks").json() == [] and rival.get(f"/v1/tasks/{task_id}").status_code == 404
        assert [each.post(f"/v1/tasks/{task_id}/rerun").status_code for each in (rival, op, shop)] == [404, 403, 202]
        again = reruns.rerun(site.ledger, task_id)["task_id"]
        assert shop.get(f"/v1/tasks/{again}?wait=60").json()["steps"]["x"]["status"] == "SUCCEEDED"
    tokens.revoke(site.ledger, "shop")
    assert refusal(reruns.rerun, site.ledger, task_id) == "permission_denied"
    token("shop", may_call=["other"])
    assert refusal(reruns.rerun, site.ledger, task_id) == "permission_denied"


def test_a_task_is_kept_as_long_as_was_asked_and_a_call_as_long_as_its_caller(site):
    site.fakes["flaky"].answers("fine")
    task_id = site.run_task("buy", {"note": "n"})
    trace = get_task(task_id)["trace_id"]
    site.configure(keep_succeeded_s=3600)
    brief = site.run_task("echo")
    site.configure(keep_succeeded_s="")
    site.put_away()
    kept = "SELECT expires_at - ended_at FROM tasks WHERE task_id = :id"
    assert site.sql(kept, id=task_id) + site.sql(kept, id=brief) == [(30 * 86_400_000,), (3_600_000,)]
    for due, left in (("caller_id = :id", 3), ("task_id = :id", 0)):
        site.sql(f"UPDATE tasks SET expires_at = 1 WHERE {due}", id=task_id)
        while site.ledger.outbox.purge():
            pass
        assert len(found(site, trace=trace)) == left
    assert site.sql("SELECT count(*) FROM task_labels WHERE task_id = :id", id=task_id) == [(0,)]


def test_a_file_is_kept_until_its_task_has_gone_from_both_stores(site):
    task_id = site.run_task("other", {"fail": True, "doc": File.upload(b"words", name="a.txt")})
    file_id = reading.with_input(site.ledger, task_id)["params"]["doc"]["$file"]
    site.put_away()
    site.archive.stop()
    file_erasure.erase_unused(site.ledger)
    site.archive.start()
    file_erasure.erase_unused(site.ledger)
    assert contents.find(file_id)
    site.sql("UPDATE tasks SET expires_at = 1 WHERE task_id = :id", id=task_id)
    site.ledger.outbox.purge()
    file_erasure.erase_unused(site.ledger)
    assert not contents.find(file_id)


def test_a_delete_leaves_no_bytes_in_sqlites_files(site):
    if not isinstance(site.archive, Sqlite):
        pytest.skip("PostgreSQL frees them when it vacuums")
    secrets = [f"secret{os.urandom(8).hex()}" for _ in range(120)]
    sent = {
        submit_task.delay("echo", {"s": each * (1 + n % 40)}, metadata={"s": each}, session_id=each).id: each
        for n, each in enumerate(secrets)
    }
    for task_id in sent:
        site.wait(task_id)
    site.put_away()
    for task_id in sorted(sent):
        assert sent[task_id].encode() in b"".join(path.read_bytes() for path in site.archive.data.iterdir())
        managing.delete(site.ledger, task_id)
        assert sent[task_id].encode() not in b"".join(path.read_bytes() for path in site.archive.data.iterdir())


def test_the_control_pool_takes_up_earlier_tasks_makes_room_and_outlives_redis(site):
    site.configure(archive_url="")
    site.ledger.outbox.detach()
    early = site.run_task("echo", ODD)
    assert site.db.ttl(keys.TASK + early) > 0
    site.configure(archive_url=site.archive.url)
    control = site.control()
    eventually(lambda: archived_status(site, early))
    assert site.db.ttl(keys.TASK + early) == -1 and site.db.zscore(keys.LEAVING, early)
    site.db.config_set("maxmemory", site.db.info("memory")["used_memory"] * 3 // 2)
    eventually(lambda: not site.in_redis(early))
    site.db.config_set("maxmemory", 0)
    site.kill(control)
    site.db.flushall()
    assert get_task(early)["result"] == ODD and early in found(site, capability="echo")
