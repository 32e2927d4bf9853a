"""`reach worker --agent ID --mcp COMMAND`."""

import shlex
import sys
from pathlib import Path

import psutil
import pytest

from reach.local.supervisor import reach
from reach.testing import eventually
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import managing
from tests.tasks.protocols.rig import apply, attempts, handover_of, run, start

COMMAND = shlex.join([sys.executable, "-P", str(Path(__file__).with_name("stdio_server.py"))])
IMAGE = {"type": "image", "data": "cG5n", "mimeType": "image/png"}


def start_worker(stack):
    worker = stack.run(reach("worker", "--agent", "tools", "--mcp", COMMAND, "--env", "COLOUR=red"), "tools")
    stack._await_worker("tools", worker)
    return worker


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(scope="module")
def worker(stack):
    stack.configure(agent_other_key="hush", max_payload_bytes=50_000)
    apply(retry_policy={"backoff_base_ms": 1}, circuit_breaker={"failure_threshold": 1000})
    return start_worker(stack)


def test_the_server_gets_no_secret_and_the_command_is_not_stored(worker):
    environment = run("about")["result"]["environment"]
    assert environment["COLOUR"] == "red" and not [name for name in environment if name.startswith("REACH_")]
    assert "stdio_server" not in str(open_ledger().fleet.fresh().fleet.written())


def test_a_server_gets_one_call_at_a_time(worker, stack):
    eventually(lambda: "worker ready" in stack.log_of(worker))
    assert '"concurrency":1,' in stack.log_of(worker)


def test_no_block_is_dropped(worker):
    assert run("draw")["result"] == {"width": 1, "content": [IMAGE]}
    novel = {"type": "hologram", "depth": 3}
    assert run("give", content=[novel])["result"] == {"text": "", "content": [novel]}
    own = {"content": [IMAGE]}
    assert run("give", content=[IMAGE], structuredContent=own)["result"] == own
    clashing = {"content": [IMAGE], "structuredContent": {"content": "a chart"}}
    assert run("give", **clashing)["result"] == clashing
    assert "it also had: image" in run("give", content=[IMAGE], isError=True)["error"]["message"]


def test_a_reply_is_bounded_and_mended(worker):
    assert run("write", size=5_000_000)["error"]["code"] == "too_large"
    task = run("write", size=1)
    assert task["result"] == {"text": "x\ufffd"} and task["warnings"]


def test_a_server_that_dies_midway_is_asked_again_unless_the_tool_is_at_most_once(worker, stack):
    task = run("stumble")
    assert (task["status"], attempts(task)) == ("SUCCEEDED", 2)
    assert handover_of(start("pay"))["reason"] == "outcome_unknown"
    assert (stack.folder / "pay.calls").read_text() == "x"


def test_an_idle_server_is_restarted_and_its_children_go(worker):
    before = run("about")["result"]
    psutil.Process(before["pid"]).kill()
    eventually(lambda: is_gone(before["pid"]))
    task = run("pay")
    assert (task["status"], attempts(task)) == ("SUCCEEDED", 1) and task["result"]["pid"] != before["pid"]
    eventually(lambda: is_gone(before["child"]))


def test_a_server_that_hangs_is_restarted_but_not_one_whose_call_is_cancelled(worker, stack):
    hang = {"name": "hang", "timeout_ms": 300, "retry_policy": {"max_retries": 0}}
    apply({"agent_id": "tools", "protocol": "mcp", "stdio": True, "capabilities": [hang]})
    before = run("about")["result"]["pid"]
    task_id = start("about", sleep_s=0.5)
    stack.wait(task_id, "RUNNING")
    managing.cancel(open_ledger(), task_id, "test")
    assert run("about")["result"]["pid"] == before

    assert run("hang")["error"]["code"] == "agent_timeout"
    task = run("about")
    assert (attempts(task), task["status"]) == (1, "SUCCEEDED") and task["result"]["pid"] != before
    eventually(lambda: is_gone(before))


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--agent", "tools"], "--mcp 'COMMAND'"),
        (["--agent", "new", "--mcp", "no-such-server"], "cannot run no-such-server"),
        (["--agent", "new", "--mcp", "sh -c 'exit 7'"], "exited as it started, with status 7"),
        (["--agent", "new", "--mcp", "true", "--env", "REACH_REDIS_URL"], "Reach's own"),
    ],
)
def test_a_worker_that_cannot_serve_says_why(worker, stack, words, said):
    process = stack.run(reach("worker", *words), "refused")
    assert process.wait(60) and said in " ".join(stack.log_of(process).split())
    assert "new" not in open_ledger().fleet.fresh().cards


def test_the_server_dies_with_its_worker_and_the_next_keeps_the_written_card(worker, stack):
    assert not apply({"agent_id": "tools", "protocol": "mcp", "stdio": True, "timeout_ms": 9000})["warnings"]
    about, revision = run("about")["result"], open_ledger().fleet.fresh().revision
    worker.kill()
    eventually(lambda: is_gone(about["pid"]) and is_gone(about["child"]))
    second = start_worker(stack)
    about = run("about")["result"]
    assert open_ledger().fleet.fresh().revision == revision
    second.terminate()
    assert second.wait(30) == 0
    eventually(lambda: is_gone(about["pid"]) and is_gone(about["child"]))
