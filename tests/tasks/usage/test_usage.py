"""Usage: how it is reported, priced and totalled."""

from pathlib import Path

import httpx
import pytest

from reach import submit_task
from reach.local.stack import Stack
from reach.local.supervisor import reach
from reach.testing import Answer, eventually
from reach_routing.common.errors import ReachError
from reach_routing.model.usage import Price, Report
from reach_tasks.lifecycle import managing
from reach_tasks.metering import Meter
from reach_tasks.pricing import cost_micros
from tests.conftest import Cli
from tests.tasks.usage.model_server import PRICES, spent

HERE = Path(__file__).parent
TOKENS = {"input_tokens": 1000, "output_tokens": 100, "model": "mine"}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("usage")) as stack:
        stack.agent("remote", ["ask", {"name": "checked", "output_schema": {"n": "number"}}])
        stack.start(prices=PRICES, retry_policy={"backoff_base_ms": 10}, circuit_breaker={"failure_threshold": 1000})
        stack.gateway()
        stack.python_agent("spender:Spender", cwd=HERE)
        yield stack


def run(stack, capability, params=None, **options):
    return stack.wait(submit_task.delay(capability, params or {}, **options).id)


def replying(usage, **reply):
    return Answer(body={"result": {}, "usage": usage, **reply})


def as_caller(stack, token):
    return httpx.Client(base_url=stack.gateway_url, headers={"Authorization": f"Bearer {token}"}, trust_env=False)


def test_every_attempt_counts_however_it_ends(shared):
    failed = replying(TOKENS, status="failed_retryable")
    shared.fakes["remote"].answers(failed, Answer(status=503, body={"usage": TOKENS}), replying({"cost_usd": 0.25}))
    assert spent(run(shared, "ask")) == (2000, 200, 0.2514)
    shared.fakes["remote"].answers(replying(TOKENS, result={"n": "not a number"}))
    task = run(shared, "checked")
    assert (task["error"]["code"], spent(task)) == ("invalid_result", (1000, 100, 0.0007))


@pytest.mark.parametrize(
    ("usage", "expected", "warning"),
    [
        (None, (0, 0, 0), None),
        ({"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12}, (10, 2, 0), None),
        (TOKENS | {"cost_usd": 0}, (1000, 100, 0), None),
        (TOKENS | {"cost_usd": -1}, (1000, 100, 0.0007), "negative cost_usd"),
        (TOKENS | {"input_tokens": -1}, (0, 100, 0.0002), "negative input_tokens"),
        ({"input_tokens": True, "cost_usd": 1e300}, (0, 0, 0), "should be a number"),
        ("a lot", (0, 0, 0), "should be an object"),
        ([TOKENS, {"cost_usd": 0.1}, {"cost_usd": 0.2}], (1000, 100, 0.3007), None),
    ],
)
def test_what_a_reply_may_say(shared, usage, expected, warning):
    shared.fakes["remote"].answers(replying(usage))
    task = run(shared, "ask")
    assert (task["status"], spent(task)) == ("SUCCEEDED", expected)
    assert warning in task["warnings"][0] if warning else not task["warnings"]


def test_a_report_that_is_sent_again_counts_once(shared):
    first, second = (TOKENS | {"sender": "s", "number": number} for number in (1, 2))
    remote = shared.fakes["remote"].answers(Answer(status=202))
    remote.calls.clear()
    task_id = submit_task.delay("ask", {}).id
    reply_to = eventually(lambda: remote.calls)[0]["reply_to"]
    with httpx.Client(trust_env=False) as http:
        for _ in range(2):
            http.post(f"{reply_to}/usage", json=first).raise_for_status()
        http.post(reply_to, json={"result": 1, "usage": [first, second]}).raise_for_status()
        assert http.post(f"{reply_to}/usage", json=TOKENS).json()["error"]["code"] == "stale_reply"
    assert spent(shared.wait(task_id)) == (2000, 200, 0.0014)


def test_usage_counts_after_a_cancel_but_only_with_the_attempts_own_url(shared):
    remote = shared.fakes["remote"].answers(Answer(status=202))
    remote.calls.clear()
    task_id = submit_task.delay("ask", {}).id
    reply_to = eventually(lambda: remote.calls)[0]["reply_to"]
    managing.cancel(shared.ledger, task_id, "test")
    with httpx.Client(trust_env=False) as http:
        assert http.post(f"{reply_to}0/usage", json=TOKENS).json()["error"]["code"] == "stale_reply"
        http.post(f"{reply_to}/usage", json=TOKENS).raise_for_status()
        for _ in range(2):
            assert http.post(reply_to, json={"result": 1, "usage": TOKENS}).json()["error"]["code"] == "stale_reply"
    task = shared.wait(task_id)
    assert (task["status"], spent(task)) == ("TERMINATED", (2000, 200, 0.0014))


def test_a_meter_keeps_what_may_not_have_arrived():
    arrived, is_down = [], True

    def send(reports):
        if is_down:
            raise ReachError("store_unavailable", "down")
        arrived.extend(each["number"] for each in reports)

    meter = Meter(send)
    meter.add({"cost_usd": 1})
    assert [each["cost_usd"] for each in meter.unsent] == [1]
    is_down = False
    meter.add({"cost_usd": 2})
    assert (arrived, meter.unsent) == ([1, 2], [])


def test_a_tools_reports_add_up_and_outlive_its_crash(shared):
    assert spent(run(shared, "spend.crash")) == (2000, 200, 0.2514)
    crumbs = run(shared, "spend.crumbs")
    assert spent(crumbs) == (100, 0, 0.00005) and len(crumbs["warnings"]) == 2


def test_a_tools_report_after_its_timeout_counts(shared):
    task = run(shared, "spend.late")
    assert task["error"]["code"] == "agent_timeout"
    eventually(lambda: spent(shared.wait(task["task_id"])) == (0, 0, 0.25))


def test_a_nested_call_counts_for_each_task_above_it_and_once_in_the_totals(shared):
    shared.fakes["remote"].answers(replying(TOKENS))
    assert spent(run(shared, "spend.nested")) == (1000, 100, 0.2007)  # the second attempt rejoins the call
    rows = Cli(shared.folder).json("usage", "--by", "capability")
    assert {row["capability"]: row["cost_usd"] for row in rows}["spend.nested"] == 0.2


def test_totals_outlast_tasks_and_a_producer_sees_only_its_own(shared):
    cli = Cli(shared.folder)
    shared.fakes["remote"].answers(replying({"input_tokens": 7, "cost_usd": 12.5, "model": "a|b/[c]"}))
    run(shared, "ask")
    with as_caller(shared, cli.json("token", "create", "shop", "--role", "producer")["token"]) as shop:
        task = shop.post("/v1/tasks?wait=20", json={"capability": "ask"}).json()
        managing.delete(shared.ledger, task["task_id"])
        own = {"input_tokens": 7, "output_tokens": 0, "cost_usd": 12.5}
        for by, name in [("tenant", "shop"), ("agent", "remote"), ("capability", "ask"), ("model", "a|b/[c]")]:
            for since_ms in (60_000, 86_400_000, 10**15):
                assert shop.get("/v1/usage", params={"by": by, "since_ms": since_ms}).json() == [{by: name} | own]
        assert shop.get("/v1/usage?by=colour").status_code in (400, 422)
    assert [row["tenant"] for row in cli.json("usage")] == ["default", "shop"]
    dearest = cli("usage", "--by", "model").stdout.splitlines()[1]
    assert dearest.split() == ["a|b/[c]", "14", "0", "$25.00", "█" * 20]
    with as_caller(shared, shared.admin_token) as admin:
        [remote] = [row for row in admin.get("/v1/usage?by=agent").json() if row["agent"] == "remote"]
        metrics = admin.get("/metrics").text
    assert f'reach_agent_cost_usd_total{{agent="remote"}} {remote["cost_usd"]}' in metrics
    assert "shop" not in metrics


def test_a_served_agent_reports_through_the_gateway(shared):
    source = (HERE / "spender.py").read_text().replace("spender", "served").replace("spend.", "served.")
    (shared.folder / "served.py").write_text(source)
    shared.run(reach("serve", "served:Spender", "--port", 0), "serve")
    eventually(lambda: "served" in shared.ledger.fleet.fresh().cards)
    shared.workers("served")
    assert spent(run(shared, "served.crumbs")) == (100, 0, 0.00005)
    late = run(shared, "served.late")
    eventually(lambda: spent(shared.wait(late["task_id"])) == (0, 0, 0.25))
    assert spent(run(shared, "served.crash")) == (1000, 100, 0.0007)


@pytest.mark.parametrize(
    ("report", "micros"),
    [
        ({"model": "gpt-4o-2024-08-06"}, 3500),
        ({"model": "openai:gpt-4o"}, 3500),
        ({"model": "my-deployment", "response_model": "gpt-4o"}, 3500),
        ({"model": "gpt-4o", "details": {"cache_read_tokens": 800}}, 2500),
        ({"model": "gpt-4o", "details": {"cache_read_tokens": 8000}}, 3500),
        ({"model": "claude-haiku-4-5", "details": {"web_searches": 1}}, 11500),
        ({"model": "GPT-4o-mini", "response_model": "gpt-4o-mini-2024-07-18"}, 1100),
        ({"model": "unheard/of"}, None),
        ({}, None),
    ],
)
def test_the_fleets_price_comes_before_the_list_price(report, micros):
    prices = {"gpt-4o-mini": Price(input_usd=1, output_usd=1)}
    assert cost_micros(Report(input_tokens=1000, output_tokens=100, **report), prices) == micros
