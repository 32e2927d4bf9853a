from pathlib import Path

import psutil
import pytest

from reach import submit_task
from reach.testing import Stack, eventually


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("crowd")) as stack:
        stack.python_agent(f"{Path(__file__).with_name('crowd_agents.py')}:Crowd", 100, stack.folder)
        (stack.folder / "journal").touch()
        yield stack


def noted(stack, word):
    return (stack.folder / "journal").read_text().splitlines().count(word)


def waiting(stack, gate, *capabilities):
    handles = [submit_task.delay(each, {"gate": gate}) for each in capabilities]
    eventually(lambda: noted(stack, gate) >= len(handles))
    return handles


def let_through(stack, gate, handles):
    (stack.folder / gate).touch()
    return [each.get(timeout=30)["result"] for each in handles]


def failure_of(handle):
    return handle.get(timeout=30, propagate=False)["error"]["code"]


def test_async_and_plain_tools_share_a_process_and_a_timeout_cancels_one_alone(stack):
    handles = waiting(stack, "many", *["wait", "poll"] * 45)
    assert failure_of(submit_task.delay("overrun")) == "agent_timeout"
    eventually(lambda: noted(stack, "cleaned up"))
    [pid] = {result["pid"] for result in let_through(stack, "many", handles)}
    assert noted(stack, "many") == 90
    assert submit_task.delay("wait", {"gate": "many"}).get(timeout=30)["result"]["pid"] == pid


def test_a_thread_that_will_not_stop_has_its_process_replaced_after_its_neighbours(stack):
    def pid_of_a_new_attempt():
        return submit_task.delay("poll", {"gate": "journal"}).get(timeout=30)["result"]["pid"]

    handles, old = waiting(stack, "patient", "wait", "poll"), pid_of_a_new_attempt()
    assert failure_of(submit_task.delay("hang")) == "agent_timeout"
    eventually(lambda: pid_of_a_new_attempt() != old)
    assert [result["pid"] for result in let_through(stack, "patient", handles)] == [old, old]
    eventually(lambda: not psutil.pid_exists(old))


def test_a_tool_that_blocks_the_loop_fails_alone_even_if_a_neighbour_times_out_first(stack):
    paying, *handles = waiting(stack, "blocked", "pay", "wait", "hurry")
    blocker = submit_task.delay("block")
    eventually(lambda: noted(stack, "blocking"))
    assert [result["attempt"] for result in let_through(stack, "blocked", handles)] == [2, 2]
    assert (failure_of(blocker), noted(stack, "blocking")) == ("agent_timeout", 1)
    stack.wait(paying.id, "NEED_HANDOVER")


def test_steps_wait_while_a_replacement_fails_to_load(stack):
    submit_task.delay("crash")
    eventually(lambda: noted(stack, "broken") >= 2)
    handle = submit_task.delay("wait", {"gate": "journal"})
    eventually(lambda: noted(stack, "broken") >= 4)
    (stack.folder / "broken").rename(stack.folder / "mended")
    assert handle.get(timeout=60)["status"] == "SUCCEEDED"
