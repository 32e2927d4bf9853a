"""`protocol: openai`, and the same calls made by the planner."""

import json

import pytest

from reach.testing import Answer, Stack
from reach_routing.common.errors import Mistake
from reach_routing.fleet.checks import check_card
from reach_routing.model.cards import Card
from tests.tasks.usage.model_server import PRICES, chat, events, run, says, spent

KEY = "sk-0123456789abcdef"
SCORE = {"name": "score", "output_schema": {"score": {"type": "number", "required": True}}}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("openai")) as stack:
        url = stack.fake("model").url + "v1"
        stack.configure(agent_key=f"Bearer {KEY}", llm_base_url=url, llm_model="mine")
        card = {"protocol": "openai", "endpoint": url, "model": "mine", "instructions": "Be brief."}
        headers = {"Authorization": {"env": "REACH_AGENT_KEY"}}
        stack.agent("writer", ["write", SCORE], **card, headers=headers, model_options={"seed": 7})
        options = {"stream": False, "response_format": None}
        stack.agent("plain", SCORE | {"name": "plain"}, **card, model_options=options)
        stack.start(prices=PRICES, retry_policy={"backoff_base_ms": 10}, circuit_breaker={"failure_threshold": 1000})
        stack.control()
        yield stack


@pytest.fixture
def model(shared):
    shared.fakes["model"].calls.clear()
    return shared.fakes["model"]


def test_a_card_holds_a_conversation_streams_it_and_reports_its_usage(model):
    model.answers(says("Noted"), says("You said Oslo"))
    run("write", {"text": "I live in Oslo"}, session_id="s")
    task, streamed = run("write", {"request": "Where?"}, session_id="s")
    assert (task["result"], streamed, spent(task)) == ({"text": "You said Oslo"}, "You said Oslo", (1000, 100, 0.0007))
    sent = model.calls[1]
    assert [tuple(each.values()) for each in sent["messages"]] == [
        ("system", "Be brief."),
        ("user", "I live in Oslo"),
        ("assistant", "Noted"),
        ("user", "Where?"),
    ]
    assert (sent["seed"], sent.headers["authorization"]) == (7, f"Bearer {KEY}")


def test_a_stream_that_is_cut_or_breaks_is_asked_again(model):
    broken = events({"choices": [{"delta": {"content": "Half"}}]}, {"error": {"message": "overloaded"}}, "[DONE]")
    model.answers(says("Half of", cut=True), broken, lambda call: chat(call | {"stream": False}, "Whole"))
    task, streamed = run("write", {"text": "a", "tone": "dry"})
    assert (task["result"], streamed, len(model.calls)) == ({"text": "Whole"}, "Whole", 3)
    assert json.loads(model.calls[0]["messages"][-1]["content"]) == {"text": "a", "tone": "dry"}


@pytest.mark.parametrize(
    ("answer", "result"),
    [
        (says('{"score": 8}'), {"score": 8}),
        (says('<think>Hm.</think>\n```json\n{"score": 8}\n```'), {"score": 8}),
        (says('{"score": "high"}'), None),
        (says("Eight."), None),
        (says('{"score": 1}', finish="length"), None),
    ],
)
def test_with_an_output_schema_the_result_is_the_models_json(model, answer, result):
    model.answers(answer)
    task, _ = run("score", {"essay": "a"})
    assert task["result"] == result and spent(task) == (1000, 100, 0.0007)
    assert result or task["error"]["code"] == "invalid_result"
    assert model.calls[0]["response_format"]["json_schema"]["schema"]["required"] == ["score"]


def test_options_take_out_what_a_server_refuses(model):
    model.answers(says('{"score": 8}'))
    assert run("plain", {})[0]["result"] == {"score": 8}
    [sent] = model.calls
    assert sent.keys() == {"model", "messages", "stream"} and '"score"' in sent["messages"][0]["content"]


@pytest.mark.parametrize("status", [401, 400])
def test_a_key_that_the_server_quotes_is_not_kept(model, status):
    model.answers(Answer(status=status, body={"error": {"message": f"Incorrect API key {KEY[:10]}***"}}))
    task, _ = run("write", {"text": "a"})
    assert "check REACH_AGENT_KEY" in task["error"]["message"] and KEY[:8] not in json.dumps(task)


def test_planning_is_the_tasks_usage(model):
    model.answers(says("no plan"), says('{"intents": ["write"], "params": {"text": "hi"}}'), says("Hello"))
    task, streamed = run(request="say hello")
    assert (task["result"], streamed, spent(task)) == ({"text": "Hello"}, "Hello", (3000, 300, 0.0021))


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"model": None}, "model"),
        ({"endpoint": "http://127.0.0.1"}, "endpoint"),
        ({"endpoint": "http://127.0.0.1/v1/chat/completions"}, "endpoint"),
        ({"model_options": {"messages": []}}, "model_options"),
        ({"protocol": "http"}, "model"),
    ],
)
def test_a_card_that_could_not_work_is_refused(change, field):
    card = {"agent_id": "a", "protocol": "openai", "endpoint": "http://127.0.0.1/v1", "model": "m", "capabilities": "x"}
    with pytest.raises(Mistake) as refused:
        check_card(Card.read(card | change))
    assert refused.value.path[0] == field
