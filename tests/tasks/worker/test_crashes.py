"""Workers and Redis are killed, frozen and filled; no accepted task is lost."""

import os
import signal
import time

import pytest

from reach import ReachError, get_task, submit_task
from reach.local.listening import is_open
from reach.testing import Answer, eventually
from reach_tasks.ledger import keys, open_ledger
from reach_tasks.ledger.filters import Filter
from reach_tasks.lifecycle import reading

HANGS = Answer("too late", after_s=60)


def test_a_killed_workers_steps_go_ahead_of_the_backlog(stack):
    agent = stack.agent("a", "x", HANGS, HANGS, Answer({}, after_s=0.1))
    [doomed] = stack.start(concurrency=2, retry_policy={"max_retries": 0})
    results = [submit_task.delay("x", {"n": n}) for n in range(500)]
    eventually(lambda: len(agent.calls) == 2)
    stack.kill(doomed)
    stack.workers("a", concurrency=2)
    assert [result.get(timeout=30)["steps"]["main"]["attempts"] for result in results[:2]] == [2, 2]
    assert get_task(results[-1].id)["status"] != "SUCCEEDED"


def test_a_frozen_workers_late_result_is_dropped_and_its_popped_message_is_resent(stack):
    agent = stack.agent("a", "x", Answer("stale", after_s=2), "fresh")
    [frozen] = stack.start()
    running = submit_task.delay("x")
    eventually(lambda: agent.calls)
    stack.kill(frozen, signal.SIGSTOP)
    popped = submit_task.delay("x")  # the frozen worker's pending read may take this one
    stack.workers("a")
    assert [result.get(timeout=30)["result"] for result in (running, popped)] == ["fresh", "fresh"]
    stack.kill(frozen, signal.SIGCONT)
    eventually(lambda: "stale attempt dropped" in stack.log_of(frozen))
    assert (get_task(running.id)["result"], len(agent.calls)) == ("fresh", 3)


def test_a_lost_message_is_sent_again_and_a_copied_one_does_nothing(stack):
    agent = stack.agent("a", "x")
    stack.apply()
    results = [submit_task.delay("x", {"n": n}) for n in range(3)]
    [queue] = open_ledger().server.client().keys(f"{keys.QUEUE}a*")
    open_ledger().server.client().rpop(queue)
    open_ledger().server.client().lpush(queue, *open_ledger().server.client().lrange(queue, 0, -1))
    stack.workers("a")
    assert [result.get(timeout=30)["result"] for result in results] == [{"n": n} for n in range(3)]
    assert len(agent.calls) == 3
    assert "rescued" in [event["type"] for event in reading.events(open_ledger(), results[0].id)]


def test_sigterm_finishes_a_call_that_outlasts_a_lease_and_takes_no_more(stack):
    agent = stack.agent("a", "x", Answer("slow", after_s=6), "quick")
    [leaving] = stack.start()
    slow = submit_task.delay("x")
    eventually(lambda: agent.calls)
    stack.kill(leaving, signal.SIGTERM)
    stack.workers("a")
    assert submit_task.delay("x").get(timeout=30)["result"] == "quick"
    assert (slow.get(timeout=30)["result"], len(agent.calls)) == ("slow", 2)
    assert leaving.wait(30) == 0


def test_a_call_that_spans_a_redis_restart_is_not_repeated(stack):
    agent = stack.agent("a", "x", Answer("during", after_s=2), Answer("after", after_s=9), "new")
    [worker] = stack.start()
    results = [eventually(lambda: submit_task.delay("x"))]
    eventually(lambda: agent.calls)
    results.append(submit_task.delay("x"))
    eventually(lambda: len(agent.calls) == 2)
    stack.kill(stack.redis)
    with pytest.raises(ReachError, match="store_unavailable"):
        submit_task.delay("x")
    time.sleep(4)  # longer than a lease
    stack.start_redis()
    results.append(submit_task.delay("x"))
    assert [result.get(timeout=30)["result"] for result in results] == ["during", "after", "new"]
    assert (len(agent.calls), worker.poll()) == (3, None)


def test_a_task_refused_by_a_frozen_redis_does_not_run_when_it_thaws(stack):
    agent = stack.agent("a", "x")
    stack.start()
    submit_task.delay("x", {"n": 1}).get(timeout=30)
    stack.kill(stack.redis, signal.SIGSTOP)
    with pytest.raises(ReachError, match=r"store_unavailable.*idempotency_key"):
        submit_task.delay("x", {"n": 2})
    stack.kill(stack.redis, signal.SIGCONT)
    submit_task.delay("x", {"n": 3}).get(timeout=30)
    assert [call["params"]["n"] for call in agent.calls] == [1, 3]
    assert len(list(open_ledger().search.all(Filter()))) == 2


def test_a_filling_redis_refuses_new_tasks_and_finishes_the_rest(stack):
    stack.agent("a", "x")
    stack.apply()
    server = open_ledger().server.client()
    server.config_set("maxmemory", server.info()["used_memory"] + 12_000_000)
    accepted = []
    with pytest.raises(ReachError, match=r"overloaded.*REACH_MEMORY_SHARE"):
        accepted.extend(submit_task.delay("x", {"text": "x" * 100_000}) for _ in range(1000))
    [worker] = stack.workers("a")  # their results take Redis past its maxmemory
    assert {result.get(timeout=60)["status"] for result in accepted} == {"SUCCEEDED"}
    assert (len(accepted) > 30, worker.poll()) == (True, None)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("CONFIG SET maxmemory-policy allkeys-lru", "noeviction"),
        ("CONFIG SET appendonly no", "appendonly yes"),
        (f"SET {keys.FORMAT} {keys.FORMAT_VERSION + 1}", "upgrade Reach"),
    ],
)
def test_an_unfit_redis_is_refused_by_producers_and_workers(stack, cli, command, cause):
    open_ledger().server.client().execute_command(*command.split())
    stack.configure()
    with pytest.raises(ReachError, match=cause):
        submit_task.delay("x")
    assert cause in cli("worker", "--control", status=1).stderr


def test_a_setting_accepts_a_redis_without_aof_or_config(stack):
    open_ledger().server.client().config_set("appendonly", "no")
    open_ledger().server.client().execute_command("ACL", "SETUSER", "default", "-config")
    stack.configure(accept_data_loss=True)
    stack.agent("a", "x")
    stack.start()
    assert submit_task.delay("x").get(timeout=30)["status"] == "SUCCEEDED"


def test_a_worker_that_cannot_serve_says_why(stack, cli):
    stack.agent("weather", "x", headers={"Authorization": {"env": "REACH_AGENT_WEATHER"}})
    stack.apply()
    assert "did you mean weather" in cli("worker", "--agent", "wether", status=1).stderr
    assert "REACH_AGENT_WEATHER is not set" in cli("worker", "--agent", "weather", status=1).stderr

    stack.configure(agent_weather="Bearer s3cret")
    stack.workers("weather")
    submit_task.delay("x").get(timeout=30)
    assert stack.fakes["weather"].calls[0].headers["authorization"] == "Bearer s3cret"
    assert b"s3cret" not in b"".join(path.read_bytes() for path in stack.folder.rglob("*.aof"))


def test_a_redis_that_is_still_loading_is_unavailable_and_not_unfit(stack):
    open_ledger().server.client().mset({f"filler{n}": os.urandom(2000) for n in range(300)})
    open_ledger().server.client().bgrewriteaof()
    eventually(
        lambda: (
            open_ledger().server.client().info()["aof_rewrites"]
            and not open_ledger().server.client().info()["aof_rewrite_in_progress"]
        )
    )
    stack.kill(stack.redis)
    slowly = ["--key-load-delay", "100000", "--loading-process-events-interval-bytes", "1024"]
    stack.run([*stack.redis.args, *slowly])
    eventually(lambda: is_open(stack.redis_port))
    stack.configure()
    with pytest.raises(ReachError, match=r"store_unavailable.*loading"):
        submit_task.delay("x")
