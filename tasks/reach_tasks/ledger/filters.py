"""The one filter for lists and bulk commands, and the labels by which a task matches it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from reach_routing.common.durations import UNIT_MS
from reach_routing.common.errors import ReachError, suggest
from reach_routing.common.payload import dumps
from reach_routing.model.steps import STATUSES
from reach_tasks.ledger.records import TaskView

#: A name and a value, such as ("tenant", "acme") or ("metadata.order", "A-1").
Label = tuple[str, str]
_MOST_METADATA = 20


class Moment(NamedTuple):
    """Either a span before now, by Redis's clock, or a fixed time."""

    ago_ms: int = 0
    at: int | None = None

    @classmethod
    def read(cls, text: str, name: str) -> "Moment":
        if match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)\s*(ms|s|m|h|d)", text.strip().lower()):
            return cls(int(float(match[1]) * UNIT_MS[match[2]]))
        try:
            time = datetime.fromisoformat(text.strip())
        except ValueError:
            like = "a span such as 90s, 15m, 2h or 7d, or a time such as 2027-01-31 or 2027-01-31T09:00Z"
            raise ReachError("invalid_params", f"{name}: {text[:100]!r} should be {like}") from None
        return cls(at=int(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1000))

    def when(self, now: int) -> int:
        return max(now - self.ago_ms if self.at is None else self.at, 0)


@dataclass(kw_only=True)
class Filter:
    """A task must match all that is given. `since` and `until` go by when it ended or, if it has not, began."""

    status: str | None = None
    agent: str | None = None
    agent_version: str | None = None
    capability: str | None = None
    tenant: str | None = None
    session: str | None = None
    trace: str | None = None
    metadata: dict[str, str] = field(default_factory=dict)
    since: Moment | None = None
    until: Moment | None = None
    owner: str | None = None
    #: True for finished tasks only, False for unfinished ones.
    is_finished: bool | None = None

    def __post_init__(self) -> None:
        self.status, self.capability = self.status and self.status.upper(), self.capability and self.capability.lower()
        if self.status and self.status not in STATUSES:
            raise ReachError("invalid_params", f"unknown status {self.status}{suggest(self.status, STATUSES)}")
        if len(self.metadata) > _MOST_METADATA:
            raise ReachError("invalid_params", f"metadata: a filter takes at most {_MOST_METADATA} keys")
        for name, value in self.labels():
            if not value and name != "owner" and not name.startswith("metadata."):
                raise ReachError("invalid_params", f"{name}: is empty; give a value, or leave it out")
            if re.search("[\ud800-\udfff]", name + value):
                raise ReachError("invalid_params", "a filter should be valid Unicode")

    def labels(self) -> list[Label]:
        named = {name: getattr(self, name) for name in "status agent capability tenant session trace owner".split()}
        named[f"agent_version.{self.agent}" if self.agent else "agent_version"] = self.agent_version
        named |= {f"metadata.{key}": value for key, value in self.metadata.items()}
        return [(name, value) for name, value in named.items() if value is not None]


def labels_of(task: TaskView) -> Iterator[Label]:
    """`lua/search.lua` gives the same answers, wherever it can tell without reading much."""
    head = task.head
    yield from {"status": task.state.status.value, "tenant": head.tenant, "trace": head.trace_id}.items()
    yield "owner", head.owner
    if head.session_id:
        yield "session", head.session_id
    for name in ("agent", "capability", "metadata", "agent_version"):
        yield from labels_named(task, name)


def labels_named(task: TaskView, kind: str) -> Iterator[Label]:
    """Those of one kind that a task can have several of."""
    if kind == "metadata":
        for key, value in task.metadata.items():
            if not isinstance(value, dict | list):
                yield f"metadata.{key}", value if isinstance(value, str) else dumps(value)
    elif kind == "agent_version":
        for agent, version in _versions(task):
            yield from (("agent_version", version), (f"agent_version.{agent}", version))
    else:
        planned = [task.head.name, task.head.asked, *task.plan.capabilities] if kind == "capability" else []
        yield from ((kind, each.lower()) for each in planned if each)
        yield from ((kind, each) for each in task.named(f"{kind}:"))


def _versions(task: TaskView) -> set[tuple[str, str]]:
    if not task.state.notes_versions:
        steps = task.steps(task.named("step:"))
        return {(step.agent, step.agent_version) for step in steps if step.agent and step.agent_version}
    versions = task.named("version:")
    texts = task.stored_fields([f"version:{each}" for each in versions])
    return {(agent, version) for version, text in zip(versions, texts, strict=True) for agent in (text or "").split()}
