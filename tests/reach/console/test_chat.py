"""A stream in a browser: the chat example, and the console's task page."""

import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from reach.local.listening import free_port, is_open
from reach.testing import eventually

EXAMPLE = Path(__file__).parents[3] / "examples/chat"


@pytest.fixture(scope="module")
def site(bare):
    bare.gateway()
    bare.worker = bare.python_agent("agents:Chat", 4, EXAMPLE)
    port, token = free_port(), bare.token("chat-site", "producer")
    bare.run(
        ["env", f"REACH_TOKEN={token}", sys.executable, "-m", "uvicorn", "app:app", "--port", str(port)],
        "site",
        EXAMPLE,
    )
    eventually(lambda: is_open(port), 60)
    bare.chat_url = f"http://127.0.0.1:{port}"
    return bare


def test_both_pages_end_with_one_answer_when_its_worker_is_killed(site, browser, visit):
    console, chat = visit(), browser.new_page()
    chat.goto(site.chat_url)
    chat.get_by_label("Message").fill("<b>hi</b>")
    chat.keyboard.press("Enter")
    expect(answer := chat.locator(".answer")).to_contain_text("<b>hi</b>")
    site.kill(site.worker)
    [task] = site.call("GET", "/v1/tasks")
    console.goto(f"/#/tasks/{task['task_id']}")
    expect(streamed := console.locator(".streamed")).to_contain_text("<b>hi</b>")
    expect(answer).to_have_attribute("aria-busy", "true")
    site.python_agent("agents:Chat", 4, EXAMPLE)
    expect(answer).to_have_attribute("aria-busy", "false")
    task = site.wait(task["task_id"])
    assert task["steps"]["main"]["attempts"] == 2
    expect(answer).to_have_text(task["result"])
    expect(streamed).to_have_text(task["result"])
    chat.close()
