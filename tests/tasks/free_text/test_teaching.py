"""Corrections that teach the matcher, and the advice on encoders. The sentences are model-labelled."""

import json
from pathlib import Path

import httpx
import pytest

from reach import ReachError, submit_task
from reach.local.listening import free_port
from reach.testing import Stack
from reach_routing.fleet.access import Grant
from reach_routing.model.fleet import Fleet
from reach_tasks.fleet import tokens
from reach_tasks.free_text.matching import matcher
from reach_tasks.free_text.writing_systems import MULTILINGUAL, encoder_advice
from reach_tasks.ledger import examples, keys, open_ledger
from reach_tasks.lifecycle import feedback, managing
from reach_tasks.settings import DEFAULT_ENCODER, settings

JARGON = "kick off the green heron for payroll"


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("teaching")) as stack:
        stack.agent("weather", {"name": "weather.query", "examples": ["do I need an umbrella", "is a storm coming"]})
        stack.agent("refunds", {"name": "refund.send", "examples": ["I want my money back", "refund my order"]})
        stack.start(aliases={"money.back": "refund.send"})
        stack.control()
        yield stack


@pytest.fixture
def stack(started):
    yield started
    for each in feedback.examples(open_ledger()):
        feedback.forget(open_ledger(), each["task_id"])


def ask(text):
    return submit_task.delay(request=text).get(timeout=90, propagate=False)


def teach(task, capability, rating="bad"):
    return feedback.rate(open_ledger(), task["task_id"], rating, capability=capability)


def test_a_correction_is_used_at_once_and_until_it_is_forgotten(stack, cli):
    task_id = ask(JARGON)["task_id"]
    feedback.rate(open_ledger(), task_id, "good")
    assert "refund.send" in cli("feedback", task_id, "bad", "--capability", "money.back").stdout
    again = ask(JARGON)
    assert again["agent_id"] == "refunds"
    assert json.loads(cli("classify", stdin=JARGON).stdout)["capability"] == "refund.send"
    assert "heron" not in cli("export").stdout + cli("capabilities", "--json").stdout

    teach(again, "weather.query")
    assert ask(JARGON)["agent_id"] == "weather"
    assert [(each["request"], each["capability"], each["in_use"]) for each in cli.json("examples")] == [
        (JARGON, "weather.query", True),
        (JARGON, "refund.send", False),
    ]
    cli("examples", "--forget", again["task_id"])
    assert ask(JARGON)["agent_id"] == "refunds"
    managing.delete(open_ledger(), task_id)
    assert ask(JARGON)["error"]["code"] == "needs_clarification"
    assert "no example" in cli("examples", "--forget", task_id, status=1).stderr


def test_it_outlives_its_task_and_delete_still_erases_it(stack, cli):
    teach(task := ask(JARGON), "refund.send")
    open_ledger().examples._redis.ask("DEL", keys.TASK + task["task_id"])  # as its expiry would
    assert ask(JARGON)["agent_id"] == "refunds"
    cli("delete", task["task_id"])
    assert feedback.examples(open_ledger()) == []
    cli("delete", task["task_id"], status=1)


def test_a_refused_correction_changes_nothing(stack, monkeypatch):
    monkeypatch.setattr(examples, "MOST_EXAMPLES", 1)
    first, other, named = ask(JARGON * 100), ask(JARGON), submit_task.delay("weather.query", {}).get(timeout=60)
    teach(first, "weather.query"), teach(first, "refund.send")
    for task, capability, rating, cause in [
        (other, "refund.sned", "bad", "did you mean refund.send"),
        (other, "refund.send", "good", "goes with the rating bad"),
        (named, "refund.send", "bad", "not free text"),
        (other, "refund.send", "bad", "at most 1 "),
    ]:
        with pytest.raises(ReachError, match=cause):
            teach(task, capability, rating)
    assert feedback.rate(open_ledger(), other["task_id"], "good")["counted"]
    [kept] = feedback.examples(open_ledger())
    assert (kept["capability"], len(kept["request"])) == ("refund.send", 501)


def test_over_http_only_an_operator_teaches(stack):
    stack.gateway(port := free_port())

    def post(who, path, **body):
        headers = {"Authorization": f"Bearer {who}"}
        return httpx.post(f"http://127.0.0.1:{port}/v1/{path}", json=body, headers=headers, trust_env=False, timeout=90)

    producer, operator, narrow = (
        tokens.create(open_ledger(), Grant(name=name, role=role, may_call=[may_call]).holder())["token"]
        for name, role, may_call in [
            ("app", "producer", "*"),
            ("ann", "operator", "*"),
            ("bo", "operator", "weather.*"),
        ]
    )
    path = f"tasks/{post(producer, 'tasks?wait=60', request=JARGON).json()['task_id']}/feedback"
    for who in (producer, narrow):
        assert post(who, path, rating="bad", capability="refund.send").status_code == 403
    assert feedback.examples(open_ledger()) == []
    assert post(operator, path, rating="bad", capability="refund.send").json()["taught"] == "refund.send"
    assert feedback.examples(open_ledger())[0]["taught_by"] == "ann"
    assert post(producer, path, rating="bad").json()["counted"]


def card(*texts):
    capability = {"name": "flight.book", "examples": list(texts)}
    return {"agent_id": "flights", "endpoint": "http://127.0.0.1:1", "capabilities": [capability]}


def test_the_advice_follows_the_examples_and_the_encoder(monkeypatch):
    from huggingface_hub import hf_hub_download

    def advice(encoder, *texts):
        monkeypatch.setenv("REACH_ENCODER", str(encoder))
        settings.cache_clear()
        return encoder_advice(Fleet.read({"agents": [card(*texts)]}))

    matcher()
    folder = Path(hf_hub_download(DEFAULT_ENCODER, "tokenizer.json", local_files_only=True)).parent
    assert all(MULTILINGUAL in advice(each, "订机票", "купи билет", "a flight") for each in (DEFAULT_ENCODER, folder))
    assert advice(MULTILINGUAL, "订机票") is advice("not/here", "订机票") is None
    assert advice(DEFAULT_ENCODER, "订机票", "a flight to Malmö", "réserver") is None


def test_apply_and_doctor_name_the_encoder(stack, cli, tmp_path):
    (tmp_path / "reach.yaml").write_text(json.dumps({"agents": [card(*(f"订{n}张机票" for n in range(5)))]}))
    assert f"REACH_ENCODER={MULTILINGUAL}" in cli("apply").stdout
    assert f"REACH_ENCODER={MULTILINGUAL}" in cli("doctor").stdout
