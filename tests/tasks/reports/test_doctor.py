"""`doctor`, `pause`, `resume` and `stats`."""

import time

from reach import submit_task
from reach.local.listening import free_port
from reach.testing import Answer, eventually
from reach_routing.model.cards import Card
from reach_tasks.fleet import pausing, registration
from reach_tasks.ledger import open_ledger
from reach_tasks.ledger.agents import AgentState
from reach_tasks.lifecycle import decisions, handovers
from reach_tasks.reports import doctor, overview
from reach_tasks.reports.stats import stats


def last_word(capability):
    finding = doctor.diagnose(open_ledger(), capability)[-1]
    return finding["level"], finding["cause"], finding["fix"]


def test_the_doctor_names_each_cause_and_ends_with_its_fix(stack, cli):
    agent = stack.agent("a", ["weather", "alone"], heartbeat_ms=100)
    stack.agent("b", "weather")
    stack.agent("spare", "untried", standby=True)
    stack.agent("dead", "dead", endpoint=f"http://127.0.0.1:{free_port()}/")
    stack.apply(circuit_breaker={"failure_threshold": 1, "open_timeout_ms": 600_000}, retry_policy={"max_retries": 0})
    assert "did you mean weather" in last_word("wether")[1]
    assert cli("doctor", "alone").stdout.splitlines()[-1].strip() == "reach worker --agent a"
    assert any(
        "endpoint" in each["cause"] and each["subject"] == "dead" for each in doctor.diagnose(open_ledger(), "dead")
    )

    stack.workers("a")
    causes = {each["subject"]: each["cause"] for each in doctor.diagnose(open_ledger())}
    assert (causes["weather"], causes["alone"]) == ("is served by a", "is served by a, and has no fallback")
    assert "all on standby" in causes["untried"]
    for fallback, level in ([], "warning"), (["a"], "ok"):
        stack.apply(routes=[{"capability": "weather", "targets": ["a", "b"], "fallback": fallback}])
        assert [
            each["level"] for each in doctor.diagnose(open_ledger(), "weather") if each["subject"] == "weather"
        ] == [level]
    assert "loss window" in causes["Redis"]
    cli("doctor", "alone", "--check")

    pausing.set_paused(open_ledger(), "a", True)
    assert last_word("alone") == ("problem", "it is paused", "reach resume a")
    cli("doctor", "alone", "--check", status=1)
    pausing.set_paused(open_ledger(), "a", False)

    agent.answers(Answer(status=503), "mended")
    submit_task.delay("alone").get(timeout=30, propagate=False)
    _, cause, fix = last_word("alone")
    assert "breaker is open" in cause
    cli(*fix.split()[1:])
    assert "1 of its 1 attempts" in last_word("alone")[1]
    assert submit_task.delay("alone").get(timeout=30)["result"] == "mended"
    assert last_word("alone")[0] == "warning"

    registration.heartbeat(open_ledger(), "a")
    eventually(lambda: "offline" in last_word("alone")[1])

    open_ledger().server.client().config_set("appendonly", "no")
    assert cli("doctor").stdout.splitlines()[-1].strip() == "redis-cli config set appendonly yes"
    stack.kill(stack.redis)
    assert "cannot be used" in last_word(None)[1]


def test_a_paused_agents_work_moves_or_waits_and_stats_count_it(stack, cli):
    first = stack.agent("first", ["shared", "own"], priority=1)
    stack.agent("second", "shared")
    stack.apply(retry_policy={"backoff_base_ms": 100})
    assert cli.json("pause", "first")["status"] == "paused"
    waiting = submit_task.delay("own")
    stack.start(retry_policy={"backoff_base_ms": 100})
    assert submit_task.delay("shared").get(timeout=30)["agent_id"] == "second"
    time.sleep(0.5)
    assert (first.calls, overview.agents(open_ledger())[0]["queued"]) == ([], 1)
    first.answers(Answer(status=503), Answer("ok", after_s=0.1))
    cli("resume", "first")
    assert waiting.get(timeout=30)["result"] == "ok"

    rejected = submit_task.delay(steps=[{"id": "a", "capability": "own", "approval": True}])
    decisions.reject(open_ledger(), handovers.page(open_ledger(), 1)[0][0]["handover_id"], None, "test")
    assert stack.wait(rejected.id)["status"] == "TERMINATED"
    submit_task.delay(steps=[{"id": "a", "capability": "own"}]).get(timeout=30)
    found = stats(open_ledger())
    rates = [found[name] for name in ("tasks", "first_touch_success", "workflow_completion", "handover_rate")]
    assert rates == [4, 0.5, 0.5, 0.25]
    assert found["mean_recovery_ms"] >= 150 and found["agents"][0]["suggested_timeout_ms"] >= 150
    assert "First-touch success  50%" in cli("stats").stdout


def test_a_backlog_is_blamed_on_429s_only_if_their_pace_is_the_tighter_limit():
    card = Card.read({"agent_id": "a", "protocol": "python", "capabilities": ["x"]})
    counts = {"workers": 1, "queued": 25, "held": 0, "running": 4, "backing_off": 0, "oldest_wait_ms": 40_000}
    tally = {"breaker": "closed", "failures": 0, "succeeded": 9, "failed": 0, "long_streak": 0, "recent": ["1 20.0 0"]}

    def causes(pace):
        return [each.cause for each in doctor._agent(card, AgentState(**counts, **tally, pace=pace), None)]

    assert causes(130.2) == ["it answers 429, so it gets at most 130 calls a second"]
    assert causes(1500) == causes(None) == ["its workers are full: 25 queued, the oldest for 40.0 s"]
