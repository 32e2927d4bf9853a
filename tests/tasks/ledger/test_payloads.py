"""A payload is stored once, lives as long as its task, and is read in pages."""

import json

from reach import get_task
from reach.testing import eventually
from reach_tasks.ledger import keys
from reach_tasks.lifecycle import handovers, managing, reading
from reach_tasks.settings import settings

DOC = 'a "quoted" 字\n' * 5000
SIZE = len(json.dumps(DOC, ensure_ascii=False).encode())


def test_params_approvals_results_and_metadata_share_one_copy(by_hand):
    asks = {"id": "asks", "capability": "do", "for_each": "params.to", "approval": True}
    echo = {"id": "echo", "capability": "do", "inputs": {"text": "params.doc"}}
    task_id = by_hand.submit(asks, echo, params={"to": list(range(20)), "doc": DOC}, metadata={"notes": DOC})
    task, step = by_hand.claim(task_id, "echo")
    assert (task.shown(step), task.metadata) == ({"text": DOC}, {"notes": DOC})
    by_hand.finish((task, step), [DOC, DOC])
    assert get_task(task_id)["steps"]["echo"]["result"] == [DOC, DOC]
    assert [row["params"]["doc"] for row in handovers.page(by_hand.ledger, 100)[0]] == [DOC] * 20
    assert by_hand.bytes_of(task_id) < SIZE + 22 * 1000
    assert len(by_hand.redis.hget(keys.TASK + task_id, "head")) < 400


def test_blobs_expire_and_are_erased_with_their_task_and_a_stale_attempt_stores_none(by_hand):
    task_id = by_hand.submit(params={"doc": DOC})
    attempt = by_hand.claim(task_id)
    managing.cancel(by_hand.ledger, task_id, "test")
    assert not by_hand.finish(attempt, DOC.upper()).recorded
    assert by_hand.bytes_of(task_id) < 1.2 * SIZE
    assert by_hand.redis.ttl(keys.BLOBS + task_id) > 0
    managing.delete(by_hand.ledger, task_id)
    assert not by_hand.redis.keys(f"reach:*{task_id}")


def test_tasks_share_a_sessions_snapshot_and_drop_it_as_they_end(by_hand):
    by_hand.finish(by_hand.claim(by_hand.submit(session_id="s")), "hello", state={"doc": DOC})
    ids = [by_hand.submit(session_id="s", session_mode="parallel") for _ in range(3)]
    [snapshots] = by_hand.redis.keys(f"{keys.SNAPSHOTS}*")
    assert by_hand.redis.hlen(snapshots) == 2  # one text, and the count of its holders
    for task_id in ids:
        attempt = by_hand.claim(task_id)
        assert by_hand.ledger.sessions.seen_by(attempt[0]).state.keys() == {"doc"}
        by_hand.finish(attempt, "hi", state={task_id: DOC})
        assert by_hand.bytes_of(task_id) < 3000
    assert not by_hand.redis.exists(snapshots)


def test_a_sessions_turns_share_blobs_until_the_last_that_holds_them_is_gone(by_hand, monkeypatch):
    rows, shared = [f"{n} {DOC[:500]}" for n in range(1500)], keys.SESSION_BLOBS + keys.owned("", "rows")

    def turn(n):
        task_id = by_hand.submit(params={"rows": rows, "n": n}, session_id="rows")
        by_hand.finish(by_hand.claim(task_id), [rows, n])
        return task_id

    first = turn(0)
    size = by_hand.redis.hlen(shared)
    with monkeypatch.context() as patch:
        patch.setattr(settings(), "keep_succeeded_s", 0.001)
        turn(1)
    last = turn(2)
    assert by_hand.redis.hlen(shared) == size and by_hand.bytes_of(last) < 3000
    managing.delete(by_hand.ledger, first)
    assert get_task(last)["result"] == [rows, 2]
    managing.delete(by_hand.ledger, last)
    eventually(lambda: by_hand.sweep() or not by_hand.redis.exists(shared))
    assert not by_hand.redis.keys(f"{keys.HOLDS}{keys.owned('', 'rows')}*")


def test_progress_is_capped_by_count_and_by_bytes_and_is_read_in_pages(by_hand):
    for data, kept in ((1, 1000), (DOC, 2**20 // SIZE)):
        task_id = by_hand.submit()
        attempt = by_hand.claim(task_id)
        text = json.dumps(data, ensure_ascii=False)
        taken = [by_hand.ledger.attempts.add_progress(*attempt, text) for _ in range(kept + 2)]
        assert taken == [True] * kept + [False] * 2
        by_hand.finish(attempt)
        assert len(get_task(task_id)["warnings"]) == 1
        assert [each["data"] for each in reading.events(by_hand.ledger, task_id) if "data" in each] == [data] * kept
        page = reading.event_page(by_hand.ledger, task_id, 0)
        assert page.more and not page.ended and len(json.dumps(page.events)) < 400_000
