import json
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reach import submit_task
from reach.testing import Answer, eventually
from reach_routing.model.cards import Card
from reach_routing.policy.sessions import Session, Turn, view
from reach_tasks.ledger import keys, open_ledger


def as_told(call):
    """Replies with its params; with none, its result is the context that it was given."""
    return Answer(body={"result": call["context"]} | call["params"].get("reply", {}))


@pytest.fixture(scope="module")
def stack(bare):
    bare.agent("plain", "plain", as_told)
    bare.agent("trusted", "trusted", as_told, scopes=["profile"])
    bare.agent("later", "later", Answer(status=202))
    bare.start()
    bare.gateway()
    return bare


@pytest.fixture
def session():
    return uuid.uuid4().hex


def say(capability, session, result="noted", mode="queue", **reply):
    task = submit_task.delay(capability, {"reply": {"result": result, **reply}}, session_id=session, session_mode=mode)
    return task.get(timeout=60)


def context(capability, session):
    return submit_task.delay(capability, {}, session_id=session).get(timeout=60)["result"]


pytestmark = pytest.mark.usefixtures("stack")


def test_a_session_carries_messages_and_state_and_nothing_is_shared_without_one(session):
    say("plain", session, "hello", state={"city": "北京", "empty": [], "big": 2**63})
    seen = context("trusted", session)
    assert seen["state"] == {"city": "北京", "empty": [], "big": 2**63}
    assert [message["role"] for message in seen["messages"]] == ["user", "assistant"]
    assert seen["messages"][1]["content"] == "hello"
    say("plain", None, state={"city": "Oslo"})
    blank = {"session_id": None, "messages": [], "summary": "", "state": {}, "upstream": {}, "metadata": {}}
    blank["tenant"] = "default"
    assert context("plain", None) == blank


def test_a_task_sees_its_session_as_it_was_at_its_turn_plus_its_own_writes(stack, session):
    say("plain", session, state={"before": 1})
    steps = [{"id": "a", "capability": "later"}, {"id": "b", "capability": "plain", "depends_on": ["a"]}]
    slow = submit_task.delay(steps=steps, params={}, session_id=session)
    [call] = eventually(lambda: stack.fakes["later"].calls)
    say("plain", session, state={"meanwhile": 2}, mode="parallel")
    stack.stranger.post(call["reply_to"], json={"result": 0, "state": {"own": 3}}).raise_for_status()
    assert slow.get(timeout=60)["result"]["state"] == {"before": 1, "own": 3}
    assert context("plain", session)["state"] == {"before": 1, "meanwhile": 2, "own": 3}


def test_parallel_tasks_lose_no_key(session):
    replies = [{"result": 0, "state": {f"k{n}": n}} for n in range(20)]
    for task in [submit_task.delay("plain", {"reply": reply}, session_id=session) for reply in replies]:
        task.get(timeout=60)
    assert context("plain", session)["state"] == {f"k{n}": n for n in range(20)}


def test_scoped_and_private_replies_stay_out_of_other_agents_sight(session):
    say("trusted", session, "call 555-0100", state={"profile:phone": "555-0100"})
    say("trusted", session, "a secret", private=True)
    assert "lacks its scope" in say("plain", session, state={"profile:phone": "forged"})["warnings"][0]
    own = context("trusted", session)
    assert own["state"] == {"profile:phone": "555-0100"} and "a secret" in json.dumps(own["messages"])


def test_a_summary_leaks_neither(session):
    say("trusted", session, "call 555-0100", state={"profile:phone": "555-0100"})
    say("trusted", session, "a secret", private=True)
    for _ in range(2):
        seen = json.dumps(context("plain", session))
        assert "555-0100" not in seen and "a secret" not in seen
        for _ in range(8):
            say("plain", session)


def test_turns_past_the_eighth_are_dropped_with_a_count(session):
    for n in range(11):
        say("plain", session, f"answer {n}")
    seen = context("plain", session)
    assert [message["content"] for message in seen["messages"][1::2]] == [f"answer {n}" for n in range(3, 11)]
    assert "3 earlier turns" in seen["summary"]


def test_a_session_belongs_to_its_caller_and_an_operator_can_dump_and_delete_it(stack, cli, session):
    ann, bo = stack.holder("ann"), stack.holder("bo")
    ann.run("trusted", {"reply": {"result": "hi", "state": {"profile:name": "Ann"}}}, session_id=session)
    assert bo.run("trusted", session_id=session)["result"]["state"] == {}
    assert "--owner: ann, bo" in cli("context", "dump", session, status=1).stderr
    assert cli.json("context", "dump", session, "--owner", "ann")["state"] == {"profile:name": "Ann"}
    cli("context", "delete", session, "--owner", "ann")
    assert ann.run("trusted", session_id=session)["result"]["state"] == {}


@given(
    answers=st.lists(st.text(max_size=60), max_size=8),
    state=st.dictionaries(st.sampled_from("abcd"), st.text(max_size=80)),
    summary=st.text(max_size=40),
    budget=st.integers(0, 700),
)
def test_history_never_exceeds_the_budget_and_context_keys_are_never_dropped(answers, state, summary, budget):
    turns = [Turn(task_id="t", agent_id="a", asked="?", answered=text, private=False) for text in answers]
    session = Session(
        state={key: json.dumps(value) for key, value in state.items()},
        turns=[turn.model_dump_json() for turn in turns],
        summary=summary,
    )
    seen = view(session, Card(agent_id="b", context_budget=budget, context_keys=["a"]))
    assert seen["state"].pop("a", None) == state.get("a")
    assert sum(len(json.dumps(part, ensure_ascii=False)) for part in seen.values() if part) <= budget
    kept = [message["content"] for message in seen["messages"][1::2]]
    assert kept == answers[len(answers) - len(kept) :]


def test_a_session_is_kept_for_seven_idle_days(session):
    key, week_s = keys.SESSION + keys.owned("", session), 7 * 86_400
    say("plain", session)
    assert week_s - 3600 < open_ledger().server.client().ttl(key) <= week_s
    open_ledger().server.client().expire(key, 3600)
    say("plain", session)
    assert open_ledger().server.client().ttl(key) > week_s - 3600
