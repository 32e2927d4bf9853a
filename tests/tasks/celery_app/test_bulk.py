"""Many tasks at once, from a list or from asyncio."""

import asyncio
import signal

import pytest

from reach import ReachError, TaskResult, get_all, get_task, submit_task
from reach.testing import Answer, Stack, eventually
from reach_tasks.ledger.filters import Filter, Moment
from reach_tasks.ledger.tasks import Tasks


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("bulk")) as stack:
        stack.agent("bot", "echo")
        stack.agent("grump", "refuse", Answer(status=400))
        stack.start(concurrency=16)
        stack.agent("idle", "unserved")
        stack.apply()
        yield stack


def jobs(count, capability="echo", **options):
    return [{"capability": capability, "params": {"n": n}, **options} for n in range(count)]


def redis_stat(stack, name):
    return stack.ledger.server.client().info("stats")[name]


@pytest.fixture
def pages(monkeypatch):
    """How many tasks each run of the script was given."""
    sizes, submit = [], Tasks.submit
    monkeypatch.setattr(Tasks, "submit", lambda self, page: sizes.append(len(page)) or submit(self, page))
    return sizes


def test_each_task_is_stored_or_refused_in_its_place(stack):
    bad = [{"capability": "no.such"}, {"capability": "echo", "sesion_id": "s"}, 7, {"params": {"n": {1}}}]
    handles = submit_task.delay_many([*jobs(150), *bad, {"capability": "refuse"}, *jobs(2, idempotency_key="one")])
    outcomes = get_all(handles, timeout=60)
    assert [task["result"] for task in outcomes[:150]] == [{"n": n} for n in range(150)]
    assert [error.code for error in outcomes[150:154]] == ["capability_not_found", *["invalid_params"] * 3]
    assert "session_id" in outcomes[151].message
    failed, first, conflict = outcomes[154:]
    assert (failed["status"], first["status"], conflict.code) == ("FAILED", "SUCCEEDED", "idempotency_conflict")
    assert [each.id for each in submit_task.delay_many(jobs(1, idempotency_key="one") * 2)] == [first["task_id"]] * 2
    assert get_all(handles[:150], timeout=0) == outcomes[:150]
    assert submit_task.delay_many([]) == get_all([]) == []


def test_what_is_not_a_list_of_the_right_things_is_explained(stack):
    with pytest.raises(ReachError, match="should be a list"):
        submit_task.delay_many({"capability": "echo"})
    with pytest.raises(ReachError, match="AsyncResult"):
        get_all(["an id"])


def test_a_page_is_bounded_by_tasks_bytes_and_steps(stack, pages):
    waiting = submit_task.delay_many(jobs(300, "unserved"))
    assert 3 <= len(pages) <= 5
    assert {get_task(each.id)["status"] for each in waiting} == {"WAITING"}
    with pytest.raises(TimeoutError, match="300 of 300"):
        get_all(waiting, timeout=0.05)
    pages.clear()
    submit_task.delay_many([{"capability": "unserved", "params": {"text": "x" * 700_000}}] * 3)
    steps = [{"id": f"s{n}", "capability": "unserved"} for n in range(300)]
    wide = submit_task.delay_many([{"steps": steps}] * 3)
    assert pages == [1] * 6
    for each in wide:
        each.revoke()
    assert [len(task["steps"]) for task in get_all(wide, timeout=30)] == [300] * 3


def test_a_session_takes_its_turns_in_the_order_of_the_list(stack):
    bot = stack.fakes["bot"]
    bot.calls.clear()
    get_all(submit_task.delay_many(jobs(120, session_id="in order")), timeout=60)
    assert [call["params"]["n"] for call in bot.calls] == list(range(120))


def test_session_modes_see_the_earlier_tasks_of_their_batch(stack):
    batch = [*jobs(2, "unserved", session_id="s"), *jobs(1, session_id="s", session_mode="reject")]
    batch += jobs(1, session_id="s", session_mode="interrupt")
    first, second, rejected, last = get_all(submit_task.delay_many(batch), timeout=30)
    assert [task["steps"]["main"]["status"] for task in (first, second)] == ["TERMINATED"] * 2
    assert (rejected.code, last["status"]) == ("session_busy", "SUCCEEDED")


def test_a_batch_follows_a_fleet_that_has_changed(stack, cli):
    submit_task.delay("echo")
    (cli.folder / "new.yaml").write_text(
        "agents: [{agent_id: new, endpoint: 'http://127.0.0.1:9/', capabilities: [new]}]"
    )
    cli("apply", "-f", "new.yaml")
    assert all(isinstance(each, TaskResult) for each in submit_task.delay_many([*jobs(2), *jobs(2, "new")]))


def test_an_id_gives_a_handle(stack):
    assert submit_task.AsyncResult(submit_task.delay("echo", {"n": 1}).id).get(timeout=30)["result"] == {"n": 1}
    unknown = submit_task.AsyncResult("to-come")
    for wait in (unknown.get, lambda timeout: asyncio.run(unknown.get_async(timeout))):
        with pytest.raises(ReachError, match="task_not_found") as caught:
            wait(timeout=0.05)
        assert isinstance(caught.value, TimeoutError)
    submit_task.apply_async(["echo"], task_id="to-come")
    assert get_all([unknown], timeout=30)[0]["status"] == "SUCCEEDED"


def test_hundreds_of_coroutines_share_connections_and_round_trips(stack, pages):
    async def call(n):
        handle = await submit_task.delay_async("echo", {"n": n})
        return (await handle.get_async(timeout=60))["result"]["n"]

    async def main():
        return await asyncio.gather(*map(call, range(500)))

    before = redis_stat(stack, "total_connections_received")
    assert asyncio.run(main()) == list(range(500))
    assert redis_stat(stack, "total_connections_received") - before < 20
    assert len(pages) < 10


def test_the_async_calls_fail_as_the_plain_ones_do(stack):
    async def main():
        with pytest.raises(ReachError, match="capability_not_found"):
            await submit_task.delay_async("no.such")
        refused = await submit_task.delay_async("refuse")
        with pytest.raises(ReachError) as caught:
            await refused.get_async(timeout=30)
        assert caught.value.task == await refused.get_async(propagate=False)
        with pytest.raises(TimeoutError):
            await (await submit_task.delay_async("unserved")).get_async(timeout=0.05)

    asyncio.run(main())


def test_an_outage_in_mid_batch_says_which_tasks_were_stored(stack, monkeypatch):
    since, submit, sent = stack.ledger.server.now_ms(), Tasks.submit, []

    def freezing(self, page):
        sent.append(page)
        if len(sent) == 2:
            stack.kill(stack.redis, signal.SIGSTOP)
        return submit(self, page)

    stack.agent("other", "elsewhere")
    stack.apply()
    monkeypatch.setattr(Tasks, "submit", freezing)
    try:
        outcomes = submit_task.delay_many(jobs(300, "elsewhere"))
    finally:
        stack.kill(stack.redis, signal.SIGCONT)
    kinds = [
        "stored" if isinstance(each, TaskResult) else "in doubt" if each.task_id else "unsent" for each in outcomes
    ]
    stored, in_doubt = map(len, sent)
    assert kinds == ["stored"] * stored + ["in doubt"] * in_doubt + ["unsent"] * (300 - stored - in_doubt)
    assert {each.code for each in outcomes[stored:]} == {"store_unavailable"}
    assert "may exist" in outcomes[stored].message and "may exist" not in outcomes[-1].message
    found = eventually(lambda: list(stack.ledger.search.all(Filter(agent="other", since=Moment(since)))))
    assert {task["task_id"] for task in found} == {each.id for each in outcomes[:stored]}
