"""Prometheus metrics. They are read from the ledger, so every gateway gives the same and no worker pays for them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from reach.gateway.blocking import blocking
from reach.gateway.guard import Monitor
from reach_routing.model.cards import CONTROL, Card
from reach_routing.model.outcomes import Kind
from reach_routing.model.usage import MICROS, Usage
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.agents import AgentState
from reach_tasks.ledger.constants import DURATION_BUCKETS_MS
from reach_tasks.reports import tenants

router = APIRouter(tags=["metrics"])

_OUTCOMES = [kind.value for kind in Kind if kind is not Kind.DEFERRED]


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(caller: Monitor) -> Response:
    """The fleet's metrics, in Prometheus's text format."""
    return Response(
        await blocking(lambda ledger: generate_latest(_Collector(ledger))), media_type=CONTENT_TYPE_PLAIN_0_0_4
    )


class _Collector(Collector):
    """Every label is a name in the fleet or a word of Reach's own, so no caller can add a series."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger

    def collect(self) -> Iterator[Metric]:
        cards = [*self.ledger.fleet.fresh().cards.values(), CONTROL]
        ids = [card.agent_id for card in cards]
        health, counts = self.ledger.agents.states(ids), self.ledger.agents.attempt_counts(ids)
        yield from _attempts(cards, counts)
        yield from _agents(health)
        yield from _usage("agent", ids, self.ledger.usage.of_agents(ids))
        yield from _tenants(self.ledger)
        yield from _inbox(self.ledger)
        yield from _memory(self.ledger)


def _attempts(cards: list[Card], counts: list[dict[str, int]]) -> Iterator[Metric]:
    labels = ["agent", "capability"]
    ended = CounterMetricFamily("reach_attempts", "Attempts that have ended.", labels=[*labels, "outcome"])
    took = HistogramMetricFamily("reach_attempt_duration_seconds", "The agent's time for an attempt.", labels=labels)
    for card, fields in zip(cards, counts, strict=True):
        for capability, tally in _by_capability(card, fields).items():
            names = [card.agent_id, capability]
            for outcome in _OUTCOMES:
                ended.add_metric([*names, outcome], tally[outcome])
            bounds = [*(str(ms / 1000) for ms in DURATION_BUCKETS_MS), "+Inf"]
            up_to = accumulate(tally[str(bucket)] for bucket in (*DURATION_BUCKETS_MS, "inf"))
            took.add_metric(names, list(zip(bounds, up_to, strict=True)), tally["microseconds"] / 1e6)
    yield from (ended, took)


def _by_capability(card: Card, fields: dict[str, int]) -> dict[str, Counter[str]]:
    """Sums by outcome and by bucket. Each starts at zero, or `rate()` would miss its first attempt."""
    tallies = defaultdict(Counter[str], {each.name: Counter[str]() for each in card.capabilities})
    for field, count in fields.items():
        capability, *marks = field.split("|")
        tallies[capability].update(dict.fromkeys(marks, count))
    return tallies


def _agents(health: dict[str, AgentState]) -> Iterator[Metric]:
    for name, meaning, read in (
        ("queued_steps", "Steps in the agent's queue.", lambda agent: agent.queued - agent.held),
        ("held_steps", "Steps that wait for a limit, a breaker or a pause.", lambda agent: agent.held),
        ("oldest_wait_seconds", "The wait of the oldest such step.", lambda agent: agent.oldest_wait_ms / 1000),
        ("running_attempts", "Attempts under way, deferred ones too.", lambda agent: agent.running),
        ("workers", "Workers that serve the agent's queue.", lambda agent: agent.workers),
        ("agent_paused", "1 if the agent is paused.", lambda agent: agent.outage == "paused"),
        ("agent_offline", "1 if its heartbeats have stopped.", lambda agent: agent.outage == "offline"),
    ):
        gauge = GaugeMetricFamily(f"reach_{name}", meaning, labels=["agent"])
        for agent_id, agent in health.items():
            gauge.add_metric([agent_id], read(agent))  # type: ignore[no-untyped-call]
        yield gauge
    breaker = GaugeMetricFamily("reach_breaker_state", "1 for the state that it is in.", labels=["agent", "state"])
    for agent_id, agent in health.items():
        for state in ("closed", "open", "half-open"):
            breaker.add_metric([agent_id, state], agent.breaker == state)
    yield breaker


def _usage(label: str, names: list[str], totals: list[Usage]) -> Iterator[Metric]:
    tokens = CounterMetricFamily(f"reach_{label}_tokens", "Tokens used.", labels=[label, "direction"])
    cost = CounterMetricFamily(f"reach_{label}_cost_usd", "Dollars spent.", labels=[label])
    for name, total in zip(names, totals, strict=True):
        tokens.add_metric([name, "input"], total.input_tokens)
        tokens.add_metric([name, "output"], total.output_tokens)
        cost.add_metric([name], total.cost_micros / MICROS)
    yield from (tokens, cost)


def _tenants(ledger: Ledger) -> Iterator[Metric]:
    """Only those that the fleet file names. Of the rest, the nearest to the default budget stands for all."""
    named, (waiting, running) = list(ledger.fleet.fresh().fleet.tenants), ledger.tenants.steps()
    yield from _usage("tenant", named, ledger.usage.of_tenants(named))
    budgets = {row["tenant"]: row["budget_used"] for row in tenants.under_budgets(ledger)}
    for name, meaning, values in (
        ("waiting_steps", "Its steps that wait for an agent.", {each: waiting[each] for each in named}),
        ("running_attempts", "Its attempts under way.", {each: running[each] for each in named}),
        (
            "budget_used_ratio",
            "1 when its budget is spent.",
            {each: budgets.pop(each) for each in named if each in budgets},
        ),
    ):
        gauge = GaugeMetricFamily(f"reach_tenant_{name}", meaning, labels=["tenant"])
        for tenant, value in values.items():
            gauge.add_metric([tenant], value)
        yield gauge
    meaning = "The highest among the tenants that the fleet file does not name."
    yield GaugeMetricFamily("reach_other_tenants_budget_used_ratio", meaning, max(budgets.values(), default=0))


def _inbox(ledger: Ledger) -> Iterator[Metric]:
    oldest = ledger.handovers.oldest(1)
    waited_s = max((ledger.server.now_ms() - oldest[0][0]) // 1000, 0) if oldest else 0
    yield GaugeMetricFamily("reach_open_handovers", "Steps that wait for a person.", ledger.handovers.count())
    yield GaugeMetricFamily("reach_oldest_handover_seconds", "The wait of the oldest open handover.", waited_s)


def _memory(ledger: Ledger) -> Iterator[Metric]:
    used, most = ledger.server.memory()
    yield GaugeMetricFamily("reach_redis_memory_bytes", "The memory that Redis uses.", used)
    yield GaugeMetricFamily("reach_redis_max_memory_bytes", "Its maxmemory; 0 for none.", most)
