"""Reach beside the user's own Celery app, and in Flower."""

import sys
import textwrap
import time
from pathlib import Path

import httpx
import pytest
from celery import Celery

from reach import get_task, submit_task
from reach.local.listening import free_port, is_open
from reach.local.supervisor import reach
from reach.testing import Answer, Stack, eventually
from reach_tasks.ledger import location

HERE = Path(__file__).parent
CELERY = [sys.executable, "-m", "celery"]


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("celery")) as stack, pytest.MonkeyPatch.context() as patch:
        stack.agent(
            "bot",
            ["echo", "refuse"],
            lambda call: (
                call["params"] if call["intent"] == "echo" else Answer(body={"error": "no hunter2"}, status=400)
            ),
        )
        stack.apply()
        stack.run([*CELERY, "-A", "their_app", "worker", "-P", "solo", "--without-mingle"], "theirs", HERE)
        for name in ("CELERY_BROKER_URL", "CELERY_RESULT_BACKEND", "CELERY_CONFIG_MODULE"):
            patch.setenv(name, "meant-for-their-app")
        stack.run([*CELERY, "-A", "reach", "worker", "-Q", "reach.agent.bot"], "bot")
        stack.control()
        patch.undo()
        yield stack


@pytest.fixture
def plain_celery(stack):
    with Celery("plain", broker=location.url(), backend=location.url(), set_as_current=False) as app:
        yield lambda countdown=None, **kwargs: app.send_task(
            "reach.submit_task", kwargs=kwargs, queue="reach.control", countdown=countdown
        )


def test_a_producer_without_reach_gets_results_and_refusals(plain_celery):
    sent = plain_celery(capability="echo", params={"n": 2**63}, idempotency_key="k")
    assert sent.get(timeout=60) == get_task(sent.id)
    assert (
        plain_celery(capability="echo", params={"n": 2**63}, idempotency_key="k").get(timeout=60)["task_id"] == sent.id
    )
    for capability, code in [("refuse", "agent_failed"), ("ecoh", "capability_not_found")]:
        sent = plain_celery(capability=capability)
        with pytest.raises(Exception, match=code):
            sent.get(timeout=60)
        assert get_task(sent.id)["error"]["code"] == code


def test_a_countdown_sent_by_name_waits_in_the_ledger_and_not_in_a_worker(stack, plain_celery):
    began = time.time()
    distant, near = (plain_celery(countdown, capability="echo") for countdown in (600, 1))
    assert near.get(timeout=60)["ended_at"] >= (began + 0.99) * 1000
    assert get_task(distant.id)["status"] == "PENDING"


def test_submit_task_fits_anywhere_in_their_canvas(stack):
    program = """
        import time
        from celery import chord, group, current_app
        from their_app import app, give, on_error, unwrap
        from reach import ReachError, submit_task

        def get(canvas):
            return canvas.delay().get(timeout=30)

        assert get(submit_task.s("echo", {"n": 1}) | unwrap.s()) == {"n": 1}
        assert get(give.s({"n": 2}) | submit_task.s("echo") | unwrap.s()) == {"n": 2}
        assert get(give.s("echo") | submit_task.s({"n": 3}))["result"] == {"n": 3}
        assert get(submit_task.s("echo", {"n": 4}) | submit_task.si("echo", {"n": 5}))["result"] == {"n": 5}
        several = [submit_task.s("echo", {"n": n}) for n in range(3)]
        assert [task["result"]["n"] for task in get(group(several))] == [0, 1, 2]
        own, ours = get(group(give.s(1), submit_task.s("echo", {"n": 6})))
        assert (own, ours["result"]) == (1, {"n": 6})
        assert get(chord([each.clone() for each in several], unwrap.s())) == [{"n": 0}, {"n": 1}, {"n": 2}]

        for failing in (submit_task.s("refuse") | unwrap.s(), give.s("ecoh") | submit_task.s()):
            try:
                get(failing)
            except ReachError as error:
                assert error.code in ("agent_failed", "capability_not_found")
            else:
                raise AssertionError(failing)
        failed = submit_task.apply_async(("refuse",), link_error=on_error.s())
        while app.backend.client.get("their-errback") != failed.id.encode():
            time.sleep(0.05)
        assert current_app.main == "theirs"
        assert len(app.control.ping(timeout=2)) == 1
    """
    process = stack.run([sys.executable, "-c", textwrap.dedent(program)], "producer", HERE)
    assert process.wait(120) == 0, stack.log_of(process)


def test_beat_submits_on_a_schedule(stack):
    (stack.folder / "periodic.py").write_text(
        "from their_app import app\nfrom reach import submit_task\n"
        "app.add_periodic_task(0.3, submit_task.s('echo', {'tick': 1}))\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(HERE))
        beat = stack.run([*CELERY, "-A", "periodic:app", "beat"], "beat")
    ticks = eventually(
        lambda: (
            len(ids := {call["task_id"] for call in stack.fakes["bot"].calls if "tick" in call["params"]}) > 1 and ids
        ),
        60,
    )
    stack.kill(beat)
    assert stack.wait(ticks.pop())["result"] == {"tick": 1}


def test_flower_tells_agents_and_failures_apart_and_shows_no_payload(stack, plain_celery):
    port = free_port()
    stack.configure(flower_password="open-sesame")
    stack.run(reach("flower", "--port", port), "flower")
    eventually(lambda: is_open(port), 60)
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=30) as flower:
        assert {flower.get(path).status_code for path in ("/", "/metrics", "/api/tasks")} == {401}
        flower.auth = ("reach", "open-sesame")
        wanted = {("bot: echo", "SUCCESS"), ("bot: refuse", "FAILURE"), ("reach.submit_task", "SUCCESS")}

        def shown():
            submit_task.delay("refuse", {"password": "hunter2"}).get(timeout=60, propagate=False)
            by_name = plain_celery(capability="echo", params={"password": "hunter2"}).get(timeout=60)
            tasks = flower.get("/api/tasks")
            pages = tasks.text + flower.get(f"/api/task/result/{by_name['task_id']}").text
            return wanted <= {(task["name"], task["state"]) for task in tasks.json().values()} and pages

        pages = eventually(shown, 60) + flower.get("/api/workers?refresh=1").text
    assert "hunter2" not in pages
    assert location.connection_options()["password"] not in pages
    assert "hunter2" not in "".join(log.read_text() for log in stack.folder.glob("*.log"))
