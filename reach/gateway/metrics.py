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
from reach_routing.common.payload import Object
from reach_routing.model.cards import CONTROL, Card
from reach_routing.model.outcomes import Kind
from reach_tasks.ledger import keys, ledger, registry, store
from reach_tasks.lifecycle import handovers

router = APIRouter(tags=["metrics"])

#: As lua/finish.lua counts them.
BUCKETS_MS = (5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000, 300_000)
_OUTCOMES = [kind.value for kind in Kind if kind is not Kind.DEFERRED]
_PAGE = 100


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(caller: Monitor) -> Response:
    """The fleet's metrics, in Prometheus's text format."""
    return Response(await blocking(generate_latest, _Ledger()), media_type=CONTENT_TYPE_PLAIN_0_0_4)


class _Ledger(Collector):
    """Every label is a name in the fleet or a word of Reach's own, so no caller can add a series."""

    def collect(self) -> Iterator[Metric]:
        cards = [*registry.fresh().cards.values(), CONTROL]
        health: dict[str, Object] = {}
        counts: list[list[bytes]] = []
        for first in range(0, len(cards), _PAGE):
            ids = [card.agent_id for card in cards[first : first + _PAGE]]
            health |= ledger.health_in_detail(ids)
            counts += store.exchange(*(("HGETALL", keys.COUNTS + agent_id) for agent_id in ids))
        yield from _attempts(cards, counts)
        yield from _agents(health)
        yield from _inbox()
        yield from _memory()


def _attempts(cards: list[Card], counts: list[list[bytes]]) -> Iterator[Metric]:
    labels = ["agent", "capability"]
    ended = CounterMetricFamily("reach_attempts", "Attempts that have ended.", labels=[*labels, "outcome"])
    took = HistogramMetricFamily("reach_attempt_duration_seconds", "The agent's time for an attempt.", labels=labels)
    for card, fields in zip(cards, counts, strict=True):
        for capability, tally in _by_capability(card, fields).items():
            names = [card.agent_id, capability]
            for outcome in _OUTCOMES:
                ended.add_metric([*names, outcome], tally[outcome])
            bounds = [*(str(ms / 1000) for ms in BUCKETS_MS), "+Inf"]
            up_to = accumulate(tally[str(bucket)] for bucket in (*BUCKETS_MS, "inf"))
            took.add_metric(names, list(zip(bounds, up_to, strict=True)), tally["microseconds"] / 1e6)
    yield from (ended, took)


def _by_capability(card: Card, fields: list[bytes]) -> dict[str, Counter[str]]:
    """Sums by outcome and by bucket. Each starts at zero, or `rate()` would miss its first attempt."""
    tallies = defaultdict(Counter[str], {each.name: Counter[str]() for each in card.capabilities})
    for field, count in zip(fields[::2], fields[1::2], strict=True):
        capability, *marks = field.decode().split("|")
        tallies[capability].update(dict.fromkeys(marks, int(count)))
    return tallies


def _agents(health: dict[str, Object]) -> Iterator[Metric]:
    for name, meaning, read in (
        ("queued_steps", "Steps in the agent's queue.", lambda agent: agent["queued"] - agent["held"]),
        ("held_steps", "Steps that wait for a limit, a breaker or a pause.", lambda agent: agent["held"]),
        ("oldest_wait_seconds", "The wait of the oldest such step.", lambda agent: agent["oldest_wait_ms"] / 1000),
        ("running_attempts", "Attempts under way, deferred ones too.", lambda agent: agent["running"]),
        ("workers", "Workers that serve the agent's queue.", lambda agent: agent["workers"]),
        ("agent_paused", "1 if the agent is paused.", lambda agent: agent.get("outage") == "paused"),
        ("agent_offline", "1 if its heartbeats have stopped.", lambda agent: agent.get("outage") == "offline"),
    ):
        gauge = GaugeMetricFamily(f"reach_{name}", meaning, labels=["agent"])
        for agent_id, agent in health.items():
            gauge.add_metric([agent_id], read(agent))  # type: ignore[no-untyped-call]
        yield gauge
    breaker = GaugeMetricFamily("reach_breaker_state", "1 for the state that it is in.", labels=["agent", "state"])
    for agent_id, agent in health.items():
        for state in ("closed", "open", "half-open"):
            breaker.add_metric([agent_id, state], agent["breaker"] == state)
    yield breaker


def _inbox() -> Iterator[Metric]:
    [oldest] = store.exchange(("ZRANGE", keys.HANDOVERS, 0, 0, "WITHSCORES"))
    waited_s = max((store.now_ms() - int(oldest[1])) // 1000, 0) if oldest else 0
    yield GaugeMetricFamily("reach_open_handovers", "Steps that wait for a person.", handovers.count())
    yield GaugeMetricFamily("reach_oldest_handover_seconds", "The wait of the oldest open handover.", waited_s)


def _memory() -> Iterator[Metric]:
    with store.commands() as server:
        info = server.info("memory")
    yield GaugeMetricFamily("reach_redis_memory_bytes", "The memory that Redis uses.", info["used_memory"])
    yield GaugeMetricFamily("reach_redis_max_memory_bytes", "Its maxmemory; 0 for none.", info.get("maxmemory", 0))
