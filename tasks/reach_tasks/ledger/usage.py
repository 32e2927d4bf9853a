"""Usage in the ledger: an attempt's reports, and the totals that outlast its task. `lua/lib/usage.lua` keeps them."""

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from reach_routing.common.payload import Object
from reach_routing.model.usage import Reporter, Usage, read_reports
from reach_tasks import pricing
from reach_tasks.ledger import keys
from reach_tasks.ledger.connection import Connection
from reach_tasks.ledger.constants import USAGE_PERIODS
from reach_tasks.ledger.hashes import read_hash

if TYPE_CHECKING:
    from reach_tasks.ledger import Ledger


class Source(NamedTuple):
    """What a total is kept under."""

    tenant: str
    agent: str
    capability: str
    model: str | None


class UsageTotals:
    def __init__(self, redis: Connection, ledger: "Ledger") -> None:
        self._redis, self._ledger = redis, ledger

    def add(self, attempt: Reporter, written: object, *, is_reply: bool = False) -> None:
        """`written` is like a reply's `usage`. It counts even if the attempt has ended; that of its reply, once."""
        self._ledger.fleet.fresh()
        self._redis.run(
            "add_usage", {"attempt": attempt._asdict(), "usage": self.priced(written), "is_reply": is_reply}
        )

    def unanswered(self, lease: str) -> tuple[Reporter, str] | None:
        """An attempt that was lost, timed out, dropped or cancelled in the last hour, and its secret."""
        if (text := self._redis.ask("GET", keys.UNANSWERED + lease)) is None:
            return None
        record = json.loads(text) | {"lease": lease}
        return Reporter(*(record[name] for name in Reporter._fields)), record["secret"]

    def priced(self, written: object) -> Object:
        """A reply's `usage`, as the scripts take it, at the prices of the fleet in hand."""
        (reports, warnings), prices = read_reports(written), self._ledger.fleet.catalog().fleet.prices
        sent = ("input_tokens", "output_tokens", "model", "sender", "number")
        return {
            "warnings": warnings,
            "reports": [
                {name: getattr(each, name) for name in sent} | {"cost_micros": pricing.cost_micros(each, prices)}
                for each in reports
            ],
        }

    def since(self, span_ms: int) -> Iterator[tuple[Source, Usage]]:
        """From the start of the minute, hour or day that was `span_ms` ago. A source comes once for each period."""
        now = self._ledger.server.now_ms()
        length_ms, kept = next((each for each in USAGE_PERIODS if span_ms <= each[0] * each[1]), USAGE_PERIODS[-1])
        periods = range(max(now - span_ms, now - length_ms * kept) // length_ms, now // length_ms + 1)
        names = [f"{keys.USAGE}{length_ms}:{period}" for period in periods]
        for name, exists in zip(names, self._redis.exchange(*(("EXISTS", name) for name in names)), strict=True):
            if exists:
                for field, row in read_hash(self._redis, name).items():
                    yield Source(*json.loads(field)), _usage(row)

    def of_agents(self, agent_ids: Sequence[str]) -> list[Usage]:
        """Over all time."""
        return self._totals(keys.AGENTS_USAGE, agent_ids)

    def of_tenants(self, tenants: Sequence[str]) -> list[Usage]:
        """Over all time."""
        return self._totals(keys.TENANTS_USAGE, tenants)

    def _totals(self, key: str, names: Sequence[str]) -> list[Usage]:
        return [_usage(row) for row in self._redis.ask("HMGET", key, *names)] if names else []


def _usage(row: bytes | None) -> Usage:
    input_tokens, output_tokens, cost_micros = map(int, (row or b"0 0 0").split())
    return Usage(input_tokens=input_tokens, output_tokens=output_tokens, cost_micros=cost_micros)
