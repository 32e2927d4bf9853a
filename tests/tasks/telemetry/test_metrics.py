"""What /metrics says, and the dashboard and alerts that read it."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from ruamel.yaml import YAML

from reach import ReachError, submit_task
from reach.local.fakes import Answer
from reach.local.listening import free_port
from reach.local.stack import Stack, eventually
from reach_tasks.fleet import pausing
from reach_tasks.ledger import open_ledger

ROOT = Path(__file__).parents[3]
ALERTS, CASES = ROOT / "deploy/monitoring/alerts.yaml", Path(__file__).with_name("alert_cases.yaml")
RULES = YAML(typ="safe").load(ALERTS)["groups"][0]["rules"]
PANELS = json.loads((ROOT / "deploy/monitoring/dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]
needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool, from Prometheus, is not on PATH")


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("metrics")) as stack:
        stack.agent("天气", ["weather.query", "weather.alert"], Answer(status=503), Answer({}, after_s=0.3))
        stack.agent("broken", "break", Answer(status=501), circuit_breaker={"failure_threshold": 1})
        stack.agent("unserved", "wait", max_concurrency=3)
        tenants = {"acme": {"budget": {"usd": 5, "per": "day"}}}
        stack.apply(routing={"default_agent": "天气"}, circuit_breaker={"open_timeout_ms": 600_000}, tenants=tenants)
        stack.workers("天气", "broken")
        stack.gateway()
        yield stack


def text(stack, port=None):
    url = f"http://127.0.0.1:{port or stack.gateway_port}/metrics"
    return httpx.get(url, headers={"Authorization": f"Bearer {stack.admin_token}"}, timeout=30).raise_for_status().text


def samples(stack, port=None):
    return [sample for family in text_string_to_metric_families(text(stack, port)) for sample in family.samples]


def value(stack, name, **labels):
    [found] = [each.value for each in samples(stack) if (each.name, each.labels) == (f"reach_{name}", labels)]
    return found


def promtool(*words, stdin=""):
    done = subprocess.run(["promtool", *words], input=stdin, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr


def test_attempts_are_counted_from_zero_by_outcome_and_time(stack):
    asked = {"agent": "天气", "capability": "weather.query"}
    assert value(stack, "attempts_total", **asked, outcome="retryable") == 0
    submit_task.delay("weather.query", {"city": "Hush"}).get(timeout=60)
    counts = [value(stack, "attempts_total", **asked, outcome=each) for each in ("retryable", "success", "final")]
    assert counts == [1, 1, 0]
    assert value(stack, "attempt_duration_seconds_count", **asked) == 2
    assert value(stack, "attempt_duration_seconds_bucket", **asked, le="0.25") <= 1
    assert value(stack, "attempt_duration_seconds_bucket", **asked, le="300.0") == 2
    assert 0.3 <= value(stack, "attempt_duration_seconds_sum", **asked) < 120
    assert "Hush" not in text(stack)


def test_a_caller_cannot_add_a_series(stack):
    for n in range(3):
        submit_task.delay(f"made.up{n}", {}).get(timeout=60)
    assert "made.up" not in text(stack)
    assert value(stack, "attempts_total", agent="天气", capability="other", outcome="success") == 3


def test_backlogs_breakers_pauses_and_handovers(stack):
    for priority in ("high", "normal", "low", "low"):
        submit_task.delay("wait", {}, priority=priority)
    submit_task.delay(steps=[{"id": "a", "capability": "wait", "approval": True}])
    with pytest.raises(ReachError):
        submit_task.delay("break", {}).get(timeout=60)
    pausing.set_paused(open_ledger(), "broken", True)
    assert [value(stack, name, agent="unserved") for name in ("queued_steps", "held_steps", "workers")] == [3, 1, 0]
    assert [value(stack, "breaker_state", agent="broken", state=each) for each in ("open", "closed")] == [1, 0]
    assert [value(stack, "agent_paused", agent=each) for each in ("broken", "天气")] == [1, 0]
    assert value(stack, "open_handovers") == 1
    eventually(lambda: 1 <= value(stack, "oldest_wait_seconds", agent="unserved") < 600)
    eventually(lambda: 1 <= value(stack, "oldest_handover_seconds") < 600)


def test_a_new_gateway_says_the_same(stack):
    def steady(port):
        return [each for each in samples(stack, port) if not re.search("oldest|memory", each.name)]

    stack.gateway(port := free_port())
    assert steady(port) == steady(None)


def test_every_metric_and_label_that_is_named_is_served_and_documented(stack):
    served, asked = samples(stack), " ".join([*QUERIES, *(rule["expr"] for rule in RULES)])
    assert set(re.findall(r"reach_\w+", asked)) <= {each.name for each in served}
    for label, words in re.findall(r'(outcome|state)=~?"(.+?)"', asked):
        assert set(words.split("|")) <= {each.labels.get(label) for each in served}
    manual = (ROOT / "docs/guides/monitoring.md").read_text()
    assert set(re.findall(r"`(reach_\w+)", manual)) == set(re.findall(r"# TYPE (\w+)", text(stack)))
    assert set(re.findall(r"(?m)^\| `(Reach\w+)`", manual)) == {rule["alert"] for rule in RULES}


@needs_promtool
def test_every_alert_fires_when_it_should_and_only_then():
    assert [rule["alert"] for rule in RULES if rule["alert"] not in CASES.read_text()] == []
    promtool("test", "rules", CASES)


@needs_promtool
def test_prometheus_accepts_the_metrics_and_the_dashboards_queries(stack, tmp_path):
    promtool("check", "metrics", stdin=text(stack))
    rules = [{"record": f"q{n}", "expr": query.replace("$__rate_interval", "5m")} for n, query in enumerate(QUERIES)]
    (tmp_path / "queries.yaml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "queries.yaml")
