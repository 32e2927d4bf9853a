"""From `.delay()` to an agent and back."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from reach import ReachError, get_task, submit_task
from reach.testing import Answer, Stack, eventually
from reach_tasks.ledger import keys, open_ledger
from reach_tasks.lifecycle import managing, reading


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("submit")) as stack:
        strict = {"name": "weather.query", "params": {"city": {"type": "string", "required": True}}}
        typed = {"name": "typed", "output_schema": {"n": {"type": "integer", "required": True}}}
        stack.agent("bot", ["echo", strict, typed, {"name": "hurried", "timeout_ms": 1000}])
        stack.start(retry_policy={"backoff_base_ms": 10}, circuit_breaker={"failure_threshold": 1000})
        yield stack


@pytest.fixture
def bot(stack):
    stack.fakes["bot"].calls.clear()
    return stack.fakes["bot"].answers(lambda call: call["params"])


def refusal(*args, **options):
    with pytest.raises(ReachError) as caught:
        submit_task.delay(*args, **options).get(timeout=30)
    return caught.value


def test_the_agent_is_told_who_asks_and_the_producer_who_answered(bot):
    result = submit_task.delay("Weather.Query", {"city": "北京"}, metadata={"tenant": 7})
    task = result.get(timeout=30)
    [call] = bot.calls
    assert (task["task_id"], task["agent_id"], task["result"]) == (result.id, "bot", {"city": "北京"})
    step = {"status": "SUCCEEDED", "agent_id": "bot", "agent_version": None, "attempts": 1, "error": None}
    assert task["steps"] == {"main": step | {"result": {"city": "北京"}}}
    assert (call["intent"], call["attempt"], call["context"]["metadata"]) == ("weather.query", 1, {"tenant": 7})
    assert call.headers["idempotency-key"] == call["idempotency_key"]
    assert call.headers["traceparent"].split("-")[1] == call["trace_id"] == task["trace_id"]
    assert (result.state, result.successful(), result.result) == ("SUCCESS", True, task)


def test_every_change_is_an_event(bot):
    bot.answers(Answer(status=503), Answer({}, after_s=0.05))
    events = reading.events(open_ledger(), submit_task.delay("echo").get(timeout=30)["task_id"])
    kinds = [event["type"] for event in events if event["type"] != "routed"]
    assert kinds == ["submitted", "started", "retrying", "started", "succeeded", "task_ended"]
    assert [event["id"] for event in events] == list(range(1, len(events) + 1))
    assert events[-2]["agent_ms"] >= 50
    assert events[-3]["queue_wait_ms"] >= 0


@pytest.mark.parametrize(
    "value", [[], {}, None, 2**63, -(2**80), 0.1, 1e308, "\0/\u2028😀${x}", [[{}], {"": []}], False]
)
def test_json_is_untouched(bot, value):
    bot.answers(lambda call: Answer(call["params"]["v"]))
    result = submit_task.delay("echo", {"v": value}).get(timeout=30)["result"]
    assert (result, type(result)) == (value, type(value))


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    ("args", "options", "code", "hint"),
    [
        (["wether.query"], {}, "capability_not_found", "weather.query"),
        (["weather.query", {"city": 1}], {}, "invalid_params", "params.city"),
        (["weather.query", {"city": "Oslo", "when": 1}], {}, "invalid_params", "when"),
        (["echo", {"a": [0, {"b": math.nan}]}], {}, "invalid_params", "params.a[1].b"),
        (["echo", {"at": object()}], {}, "invalid_params", "params.at"),
        (["echo", [1]], {}, "invalid_params", "params"),
        (["echo", {"a": "x" * 2**20}], {}, "too_large", "REACH_MAX_PAYLOAD_BYTES"),
        (["echo", nested(65)], {}, "too_large", "REACH_MAX_DEPTH"),
        (["echo"], {"priority": "urgent"}, "invalid_params", "priority"),
        (["echo"], {"sesion_id": "s"}, "invalid_params", "session_id"),
        (["echo"], {"workflow": "w"}, "invalid_params", "exactly one"),
        ([], {}, "invalid_params", "exactly one"),
    ],
)
def test_a_refusal_names_its_cause_and_stores_nothing(bot, args, options, code, hint):
    before = open_ledger().server.client().keys(f"{keys.TASK}*")
    error = refusal(*args, **options)
    assert (error.code, error.task) == (code, None)
    assert hint in error.message
    assert set(open_ledger().server.client().keys(f"{keys.TASK}*")) == set(before)


@pytest.mark.parametrize(
    ("answer", "calls", "code"),
    [
        (Answer(status=500), 3, "agent_failed"),
        (Answer(status=501), 1, "agent_failed"),
        (Answer(status=422), 1, "agent_failed"),
        (Answer(status=307, headers={"Location": "/elsewhere"}), 1, "agent_failed"),
        (Answer(hang_up=True), 3, "agent_unavailable"),
        (Answer(body={"status": "Failed_Retryable", "error": {"why": "busy"}}), 3, "agent_failed"),
        (Answer(body={"status": "maybe", "result": {"n": 1}}), 1, "invalid_result"),
        (Answer(body={"status": "success"}), 1, "invalid_result"),
        (Answer(body=b'{"result": {"n": 1, "x": NaN}}'), 1, "invalid_result"),
        (Answer(body=b"[" * 5000), 1, "invalid_result"),
        (Answer({"n": "one"}), 1, "invalid_result"),
        (Answer({"n": 1, "text": "x" * 2**20}), 1, "too_large"),
        (Answer({"n": 1, "text": "x" * 2**23}), 1, "too_large"),
    ],
)
def test_each_failure_has_its_code_and_its_number_of_attempts(bot, answer, calls, code):
    bot.answers(answer)
    error = refusal("typed")
    assert (error.code, len(bot.calls), error.task["status"]) == (code, calls, "FAILED")
    assert all(f"attempt {number + 1} at bot" in error.message for number in range(calls))


def test_a_reply_that_trickles_in_is_cut_off_at_the_timeout(bot):
    bot.answers(Answer({}, drip_s=0.2))
    error = refusal("hurried")
    assert (error.code, error.task["steps"]["main"]["attempts"]) == ("agent_timeout", 3)


def test_data_is_result_and_warnings_are_kept(bot):
    bot.answers(Answer(body={"data": [1], "warnings": ["stale cache"], "unheard_of": True}))
    task = submit_task.delay("echo").get(timeout=30)
    assert (task["result"], task["warnings"]) == ([1], ["step main: stale cache"])


def test_retry_after_sets_the_wait(bot):
    bot.answers(Answer(status=429, headers={"Retry-After": "1"}), {})
    submit_task.delay("echo").get(timeout=30)
    assert bot.calls[1].at - bot.calls[0].at >= 1


def test_a_short_backoff_travels_as_a_celery_countdown(bot):
    bot.answers(Answer(status=503), {})
    events = reading.events(open_ledger(), submit_task.delay("echo").get(timeout=30)["task_id"])
    assert [event["type"] for event in events].count("routed") == 1  # the sweeper would have routed it again


def test_racing_producers_with_one_key_share_one_task(bot):
    with ThreadPoolExecutor(8) as threads:
        results = list(
            threads.map(lambda _: submit_task.delay("echo", {"a": 1, "b": 2}, idempotency_key="k"), range(16))
        )
    again = submit_task.delay("ECHO", {"b": 2, "a": 1}, idempotency_key="k")
    assert {result.id for result in results} == {again.get(timeout=30)["task_id"]}
    assert len(bot.calls) == 1
    assert refusal("echo", {"a": 2}, idempotency_key="k").code == "idempotency_conflict"


def test_countdown_eta_and_task_id(bot):
    began = time.time()
    results = [
        submit_task.apply_async(("echo",), countdown=1, task_id="order-17"),
        submit_task.apply_async(("echo",), eta=datetime.now(UTC) + timedelta(seconds=1)),
    ]
    assert [result.get(timeout=30)["status"] for result in results] == ["SUCCEEDED"] * 2
    assert min(call.at for call in bot.calls) - began >= 0.99
    assert submit_task.apply_async(("echo",), task_id="order-17").id == get_task("order-17")["task_id"]
    assert len(bot.calls) == 2


def test_get_times_out_and_the_task_goes_on(bot):
    result = submit_task.apply_async(("echo",), countdown=1)
    with pytest.raises(TimeoutError):
        result.get(timeout=0.05)
    assert result.get(timeout=30)["status"] == "SUCCEEDED"


def test_delete_leaves_no_payload_and_the_key_stays_used(bot):
    task_id = submit_task.delay("echo", {"card": "4111"}, idempotency_key="gone").get(timeout=30)["task_id"]
    managing.delete(open_ledger(), task_id)
    assert open_ledger().server.client().keys(f"*{task_id}*") == []
    with pytest.raises(ReachError, match="task_not_found"):
        get_task(task_id)
    assert refusal("echo", {"card": "4111"}, idempotency_key="gone").code == "idempotency_conflict"


def test_only_a_finished_task_expires(bot):
    waiting = submit_task.apply_async(("echo",), countdown=600).id
    succeeded = submit_task.delay("echo").get(timeout=30)["task_id"]
    bot.answers(Answer(status=400))
    failed = refusal("echo").task["task_id"]

    def hours(task_id):
        return {
            round(open_ledger().server.client().ttl(key) / 3600)
            for key in open_ledger().server.client().keys(f"reach:*:{task_id}")
        }

    assert (hours(waiting), hours(succeeded), hours(failed)) == ({0}, {24}, {168})
    assert open_ledger().server.client().ttl(keys.TASK + waiting) == -1


def test_a_changed_fleet_is_followed_at_once(stack, bot):
    assert refusal("say").code == "capability_not_found"
    stack.apply(aliases={"say": "echo"})
    assert eventually(lambda: submit_task.delay("say", {"n": 1}).get(timeout=30))["result"] == {"n": 1}
