"""A task that asks and waits, in the console and at a terminal."""

import os
import pty
import select
import subprocess

import httpx
import pytest
from playwright.sync_api import expect

from reach import submit_task
from reach.local.supervisor import reach
from reach.testing import Answer
from tests.reach.console.pages import expect_status, press, region

WAITS = [
    {"id": "size", "question": "Which <b>size</b>?", "schema": {"type": "integer"}},
    {"id": "parcel", "signal": "parcel/back", "timeout_ms": 86_400_000},
]


def ask_then_wait(call):
    ended = call.get("waits", {})
    httpx.post(
        f"{call['reply_to']}/checkpoints", json={"name": "draft", "value": 1}, trust_env=False
    ).raise_for_status()
    if len(ended) < call["params"]["waits"]:
        return Answer(body={"status": "suspend", "wait": WAITS[len(ended)]})
    return [ended[wait["id"]]["value"] for wait in WAITS[: len(ended)]]


@pytest.fixture(scope="module")
def site(bare):
    bare.agent("shop", "refund", ask_then_wait)
    bare.start()
    bare.gateway()
    return bare


def test_the_console_answers_and_signals(site, visit):
    task_id = submit_task.delay("refund", {"waits": 2}).id
    page = visit(f"#/tasks/{task_id}")
    expect_status(page, "needs an answer")
    expect(page.locator(".notice")).to_contain_text("Which <b>size</b>?")
    expect(region(page, "Waterfall")).to_contain_text("1 checkpoint")
    press(page, "Answer…")
    page.get_by_label("Answer, as JSON").fill('"big"')
    press(page, "Answer")
    expect(page.get_by_role("alert").last).to_contain_text("integer")
    expect(page.get_by_role("dialog")).not_to_contain_text("invalid_params")
    page.get_by_label("Answer, as JSON").fill(str(2**60 + 1))
    press(page, "Answer")
    press(page, "Send it…")
    page.get_by_label("Data, as JSON").fill('{"kg": 2}')
    press(page, "Send")
    assert site.wait(task_id)["result"] == [2**60 + 1, {"kg": 2}]


def test_a_delayed_start_and_every_suspended_step_are_named(site, visit):
    page = visit(f"#/tasks/{submit_task.apply_async(['refund'], countdown=600).id}")
    expect(page.locator(".notice")).to_contain_text("It was submitted to start on")
    page.goto(f"/#/tasks/{submit_task.delay(steps=[{'id': f's{n}', 'sleep_ms': 600_000} for n in range(7)]).id}")
    page.get_by_text("And 2 more suspended steps").click()
    expect(page.locator(".notice").last).to_contain_text("Step s6 has slept since")


def test_submit_wait_asks_at_a_terminal_until_the_answer_fits(site):
    ours, theirs = pty.openpty()
    command = reach("submit", "refund", "--params", '{"waits": 1}', "--wait")
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        try:
            for typed, awaited in (("", "size</b>?"), ("big\n", "integer"), ("42\n", "SUCCEEDED")):
                os.write(ours, typed.encode())
                shown = ""
                while awaited not in shown:
                    assert select.select([ours], [], [], 60)[0], shown
                    shown += os.read(ours, 4096).decode(errors="replace")
            assert process.wait(60) == 0
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
