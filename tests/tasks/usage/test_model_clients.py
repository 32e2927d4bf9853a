"""`reach.model_client`, under the real SDKs and frameworks, against a stand-in server."""

import json
import threading
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

import reach
from reach import submit_task
from reach.local.listening import free_port
from reach.local.supervisor import reach as command
from reach.testing import Answer, Stack, eventually
from tests.e2e.manual.pages import ROOT, blocks
from tests.reach.cli.inline import reach_json
from tests.tasks.usage.model_server import PRICES, chat, events, message, response, run, says, spent

KEY = "sk-0123456789abcdef"
THROTTLES = Answer(status=429, headers={"retry-after-ms": "20"})


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("clients")) as stack:
        stack.configure(agent_model_url=stack.fake("model").url)
        stack.apply(prices=PRICES)
        stack.python_agent("thinker:Thinker", cwd=Path(__file__).parent)
        yield stack


@pytest.fixture
def model(shared):
    shared.fakes["model"].calls.clear()
    return shared.fakes["model"]


def test_after_a_tool_raises_only_its_last_answer_is_asked_afresh(model):
    model.answers(says("first"), says("not a number"), says("nor this"), says("7"))
    task, _ = run("numbers", {})
    assert (task["result"], len(model.calls), spent(task)) == (["first", 7], 4, (4000, 400, 0.0028))


def test_a_429_ends_the_attempt_and_keeps_every_answer(model):
    model.answers(partial(message, text="a"), THROTTLES, THROTTLES, THROTTLES, partial(message, text="b"))
    task, _ = run("claude", {})
    assert (task["result"], task["steps"]["main"]["attempts"], spent(task)) == (["a", "b"], 4, (2000, 200, 0.0014))


def test_an_answer_to_the_sdks_own_retry_is_replayed(model):
    model.answers(Answer(status=500, headers={"retry-after-ms": "1"}), says("once"), says("twice"))
    task, _ = run("napping", {})
    assert (task["result"], len(model.calls)) == ("once", 2)


def test_a_budget_that_covers_the_answers_once_covers_their_replay(model):
    model.answers(says("once"))
    task, _ = run("napping", {}, tenant="frugal", budget_usd=0.0007)
    assert (task["result"], spent(task)) == ("once", (1000, 100, 0.0007))


def test_a_stream_is_kept_only_whole_and_its_text_is_streamed_again(model):
    model.answers(says("Half of", cut=True), says("Hello there, 世界"), says("paid again"))
    task, streamed = run("streaming", {})
    assert task["result"] == streamed == "Hello there, 世界"
    assert (len(model.calls), spent(task)) == (2, (1000, 100, 0.0007))


def test_concurrent_streams_are_replayed_each_to_its_own_request(model):
    model.answers(lambda call: response(call, call["input"]))
    task, streamed = run("responding", {})
    assert (task["result"], streamed) == (["one two", "three four"], "")
    assert (len(model.calls), spent(task)) == (2, (2000, 200, 0.0014))


def test_a_suspension_lets_another_branchs_call_finish(model):
    model.answers(lambda call: replace(chat(call, "slow"), after_s=0.5), says("paid again"))
    assert run("branching", {})[0]["result"] == "slow"


@pytest.mark.parametrize("tool", ["numbers", "responding_twice"])
def test_a_spent_budget_stops_the_next_call(shared, model, tool):
    model.answers(lambda call: response(call, "7") if "input" in call else chat(call, "7"))
    task_id = submit_task.delay(tool, {}, tenant=tool, budget_usd=0.0007).id
    assert (shared.wait(task_id)["error"]["code"], len(model.calls)) == ("budget_exceeded", 1)
    reach_json("retry", task_id, "--budget-usd", 1)
    assert (shared.wait(task_id)["status"], len(model.calls)) == ("SUCCEEDED", 2)


USED = {"id": "r", "model": "mine", "text": "kettle", "usage": {"input_tokens": 1000, "output_tokens": 100}}
TEXT = {"choices": [{"index": 0, "text": "kettle", "finish_reason": "stop"}]}


@pytest.mark.parametrize(
    ("path", "answer", "expected"),
    [
        (
            "embeddings",
            {"data": [{"embedding": [1]}], "text": "kettle", "usage": {"total_tokens": 500}},
            (500, 0, 1e-5),
        ),
        ("completions", events(TEXT, {"choices": [], "usage": USED["usage"]}, "[DONE]"), (1000, 100, 0.0007)),
        ("images", events(USED | {"type": "image_generation.completed"}), (1000, 100, 0.0007)),
        ("transcriptions", {"text": "kettle", "usage": {"type": "duration", "seconds": 60}}, (0, 0, 0.006)),
        ("speech", Answer(body=b"kettle", headers={"Content-Type": "audio/mpeg"}), (0, 0, 0.015)),
        ("input_tokens", USED, (0, 0, 0)),
        ("fetched twice", USED | {"background": True}, (1000, 100, 0.0007)),
        ("fetched twice", USED, (0, 0, 0)),  # it was counted when it was made
    ],
)
def test_the_other_paid_apis_report_usage_too(shared, path, answer, expected):
    if isinstance(answer, dict):
        answer = Answer(body=json.dumps(answer).encode(), headers={"Content-Type": "application/json"})
    params = {"path": path, "content_type": answer.headers["Content-Type"], "answer": answer.body.decode()}
    task, _ = run("other_api", params)
    assert spent(task) == expected and "kettle" in task["result"], task["error"]


def test_a_spent_budget_stops_embeddings(shared, model):
    body = {"data": [{"embedding": [1]}], "usage": {"prompt_tokens": 1000}}
    model.answers(THROTTLES, Answer(body=body, headers={"Content-Type": "application/json"}))
    task, _ = run("embedding_twice", {}, budget_usd=0.0005)
    assert (task["error"]["code"], task["steps"]["main"]["attempts"], len(model.calls)) == ("budget_exceeded", 1, 2)


def test_each_call_counts_against_the_quota_under_reach_serve_too(stack):
    model = stack.fake("model", says("7"))
    stack.configure(agent_model_url=model.url)
    stack.apply(prices=PRICES, quotas={"vendor": {"requests": "1/s"}})
    stack.gateway()
    stack.run(command("serve", "thinker:Limited", "--port", free_port()), "serve", Path(__file__).parent)
    eventually(lambda: "thinker" in stack.ledger.fleet.fresh().cards)
    stack.workers("thinker")
    began = time.time()
    assert stack.wait(submit_task.delay("numbers", {}).id)["result"] == ["7", 7]
    assert model.calls[1].at >= began + 1
    task = stack.wait(submit_task.delay("numbers", {}, tenant="new", budget_usd=0.0001).id)
    assert (task["error"]["code"], len(model.calls)) == ("budget_exceeded", 3)


def test_no_key_or_header_is_stored(shared, model):
    def with_a_cookie(call):
        answer = chat(call, "first")
        return Answer(body=answer.body, headers=answer.headers | {"Set-Cookie": "crumb=s3cret"})

    model.answers(with_a_cookie, Answer(status=401, body={"error": {"message": f"Incorrect API key: {KEY}"}}))
    assert "Incorrect API key: [key]" in run("numbers", {})[0]["error"]["message"]
    stored = b"".join(path.read_bytes() for path in (shared.folder / "redis").rglob("*.aof"))
    assert b"model:" in stored and KEY.encode() not in stored and b"s3cret" not in stored


def test_outside_an_attempt_it_is_a_plain_client(model):
    model.answers(THROTTLES)
    with reach.model_client(trust_env=False) as client:
        assert client.post(f"{model.url}v1/chat/completions", json={"messages": []}).status_code == 429


def test_each_of_the_manuals_frameworks_resumes_after_a_kill_without_paying_again(stack, monkeypatch):
    files = {each.file: each.code for each in blocks(ROOT / "docs/guides/models.md") if each.language == "python"}
    for name, code in files.items():
        (stack.folder / name).write_text(code)
    names, paid, waiting = ["openai", "anthropic", "pydantic", "agents", "langgraph"], Counter(), set()
    killed = threading.Event()

    def answer(call):
        """Each loop makes two calls. The second hangs until the kill, and is never answered."""
        name = next(each for each in names if f"<{each}>" in call.text)
        api = response if "input" in call else message if name == "anthropic" else chat
        is_second = "Improve" in call.text or "call-1" in call.text
        if is_second and not killed.is_set():
            waiting.add(name)
            killed.wait(120)
            return Answer(hang_up=True)
        paid[name] += 1
        if is_second or not call.get("tools"):
            return api(call, "done" if is_second else f"<{name}>")
        return api(call, tool=("call-1", call["tools"][0].get("function", call["tools"][0])["name"], {}))

    url = stack.fake("model", answer).url
    variables = {"OPENAI_BASE_URL": f"{url}v1", "ANTHROPIC_BASE_URL": url, "OPENAI_AGENTS_DISABLE_TRACING": "1"}
    for name, value in (variables | {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}).items():
        monkeypatch.setenv(name, value)

    def start():
        return [stack.run(command("worker", f"{name}:Bot", "--concurrency", 1), name) for name in files]

    workers = start()
    eventually(lambda: len(stack.ledger.fleet.fresh().cards) == 5, 120)
    ids = [submit_task.delay(f"{name}.answer", {"text": f"<{name}>"}).id for name in names]
    eventually(lambda: len(waiting) == 5, 120)
    for worker in workers:
        stack.kill(worker)
    killed.set()
    start()
    for task in [stack.wait(task_id, seconds=120) for task_id in ids]:
        assert task["result"] == "done", json.dumps(task)
        assert spent(task)[:2] == (2000, 200) and spent(task)[2] > 0
    assert paid == dict.fromkeys(names, 2)
