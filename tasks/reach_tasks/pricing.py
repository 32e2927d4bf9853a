"""What a report of usage costs: what it says, else the fleet's `prices`, else the public list price, offline."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from itertools import product
from typing import Any

from reach_routing.model.usage import MICROS, Price, Report
from reach_tasks import event_loop


def cost_micros(report: Report, prices: Mapping[str, Price]) -> float | None:
    """None for usage that has no price. The ledger rounds, so that many small reports add up to the right sum."""
    if report.cost_usd is not None:
        return report.cost_usd * MICROS
    if not (report.input_tokens or report.output_tokens or report.details):
        return 0
    names = [name.lower() for name in (report.model, report.response_model) if name]
    own = {name.lower(): price for name, price in prices.items()}
    if price := next((own[name] for name in names if name in own), None):
        return report.input_tokens * price.input_usd + report.output_tokens * price.output_usd
    return next((cost for name in reversed(names) if (cost := _list_price(report, name)) is not None), None)


@cache
def _library() -> Any:
    return event_loop.in_thread(import_module, "genai_prices")  # it takes a quarter of a second


def _list_price(report: Report, name: str) -> float | None:
    """Frameworks put the provider first, as in `openai:gpt-4o`. The library finds OpenAI's embeddings only by provider.

    It refuses details that contradict the totals, and then those alone are priced.
    """
    tokens = {"input_tokens": report.input_tokens, "output_tokens": report.output_tokens}
    readings = [(None, name), *(tuple(name.split(mark, 1)) for mark in ":/" if mark in name), ("openai", name)]
    for (provider, model), details in product(readings, (report.details, {})):
        with suppress(LookupError, ValueError):
            price = _library().calc_price(_library().Usage(**tokens, **details), model, provider_id=provider)
            if price.total_price or any(tokens.values()):
                return float(price.total_price * MICROS)
    return None
