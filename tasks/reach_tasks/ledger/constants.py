"""What both Python and the Lua scripts need. Each script gets those that it names, as locals."""

import json
import re

from reach_routing.common.limits import MOST_STREAM_BYTES
from reach_routing.model.plans import ITEM_CLOSES, ITEM_OPENS, NESTS, ROUND
from reach_routing.model.steps import FINAL, Status
from reach_routing.model.tenants import DEFAULT_TENANT, RESERVED_PREFIX
from reach_routing.model.waits import MOST_CHECKPOINTS, MOST_JOURNAL_BYTES, MOST_SIGNALS
from reach_routing.policy.failure import PATIENCE_MS
from reach_routing.policy.sessions import KEPT_TURNS
from reach_tasks.ledger import keys

#: The upper bounds by which attempts' durations are counted.
DURATION_BUCKETS_MS = (5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000, 300_000)
#: A lease is renewed twice a second. This is also how long a silent worker counts as present.
LEASE_MS = 3500
#: How long after a task's end its stream can be read.
STREAM_KEPT_MS = 3_600_000
#: The notice that a task's stream has grown.
STREAMED = "STREAMED"
#: Usage is totalled by the minute, hour and day: each period's length in ms, and how many of them are kept.
USAGE_PERIODS = ((60_000, 120), (3_600_000, 72), (86_400_000, 1100))

_SHARED: dict[str, object] = {
    "DEFAULT_TENANT": DEFAULT_TENANT,
    "DURATION_BUCKETS_MS": DURATION_BUCKETS_MS,
    "FINAL": dict.fromkeys((*FINAL, Status.SKIPPED), True),
    "FINAL_OF_TASKS": FINAL,
    "ITEM_ID": f"^(.*)%{ITEM_OPENS}%d+%{ITEM_CLOSES}$",
    "NESTED_ID": f"^(.*){NESTS}",
    "ROUND_ID": f"^(.*){ROUND}%d+$",
    "KEPT_TURNS": KEPT_TURNS,
    "LEASE_MS": LEASE_MS,
    "MOST_STREAM_BYTES": MOST_STREAM_BYTES,
    "STREAM_KEPT_MS": STREAM_KEPT_MS,
    "STREAMED": STREAMED,
    "MOST_CHECKPOINTS": MOST_CHECKPOINTS,
    "MOST_JOURNAL_BYTES": MOST_JOURNAL_BYTES,
    "MOST_SIGNALS": MOST_SIGNALS,
    "USAGE_PERIODS": USAGE_PERIODS,
    "PATIENCE_MS": PATIENCE_MS,
    "RESERVED_PREFIX": RESERVED_PREFIX,
}


def with_constants(source: str) -> str:
    """`KEY.TASK` becomes that key's text, which costs a script nothing to build."""
    source = re.sub(r"\bKEY\.([A-Z_]+)", lambda match: _as_lua(getattr(keys, match[1])), source)
    used = {name: value for name, value in _SHARED.items() if re.search(rf"\b{name}\b", source)}
    return "".join(f"local {name} = {_as_lua(value)}\n" for name, value in used.items()) + source


def _as_lua(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_as_lua(each)}" for key, each in value.items()) + "}"
    if isinstance(value, tuple):
        return "{" + ", ".join(map(_as_lua, value)) + "}"
    return json.dumps(value)
