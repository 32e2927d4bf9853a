"""What `reach list` and `reach doctor` say of an agent, and what its breaker counts."""

from reach import submit_task
from reach.testing import Answer, eventually
from reach_routing.model import outcomes
from reach_routing.model.policies import BreakerPolicy
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import breaker, managing
from reach_tasks.reports import doctor, overview


def run(count):
    return [submit_task.delay("x").get(timeout=30, propagate=False) for _ in range(count)]


def complaints():
    return [
        each["cause"] for each in doctor.diagnose(open_ledger()) if (each["subject"], each["level"]) == ("a", "problem")
    ]


def test_health_counts_every_attempt_and_doctor_follows_the_latest(stack, cli):
    agent = stack.agent("a", "x", Answer(status=400, body={"error": "no such model"}))
    stack.start()
    last = run(12)[-1]
    [row] = overview.agents(open_ledger())
    assert (row["success_rate"], row["last_error"]["task_id"]) == (0, last["task_id"])
    assert "no such model" in complaints()[0]
    assert "no such model" in cli("list").stdout
    managing.delete(open_ledger(), last["task_id"])
    assert "no such model" not in overview.agents(open_ledger())[0]["last_error"]["message"]

    agent.answers({})
    run(9)
    assert complaints()
    run(1)
    assert not complaints()

    run(30)
    agent.answers(Answer(status=400))
    run(9)
    assert not complaints()
    run(1)
    assert "last 10 attempts" in complaints()[0]


def test_a_half_open_agent_is_probed_though_another_ranks_higher(stack):
    stack.agent("a", "x", Answer(status=503), {})
    stack.agent("b", "x", priority=1)
    policies = {"retry_policy": {"max_retries": 0}, "circuit_breaker": {"failure_threshold": 1, "open_timeout_ms": 300}}
    stack.apply(**policies)
    stack.workers("a")
    first = submit_task.delay("x")
    eventually(lambda: overview.agents(open_ledger())[0]["breaker"] == "half-open")
    stack.workers("b")
    assert first.get(timeout=30)["agent_id"] == "b"
    assert [task["agent_id"] for task in run(3)] == ["a", "b", "b"]
    assert overview.agents(open_ledger())[0]["breaker"] == "closed"


def test_a_failure_that_is_settled_again_counts_once(stack):
    agent = stack.agent("a", "x", Answer({}, after_s=30))
    stack.start()
    task_id = submit_task.delay("x").id
    eventually(lambda: agent.calls)
    progress, [step] = open_ledger().tasks.with_steps(task_id, ["main"])
    for _ in range(3):
        breaker.Breaker(progress.task, step, BreakerPolicy(failure_threshold=2)).call(lambda: outcomes.invalid("?"))
    health = open_ledger().agents.states(["a"])["a"]
    assert (health.failures, health.breaker) == (1, "closed")
