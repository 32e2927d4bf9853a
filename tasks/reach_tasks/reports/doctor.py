"""`reach doctor`: why a capability is not being served, and the command that would fix it."""

import shlex
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Literal
from urllib.parse import urlsplit

from reach_routing.common.durations import duration
from reach_routing.common.errors import ReachError, StoreUnavailable, ignoring
from reach_routing.common.payload import Object
from reach_routing.model.cards import CONTROL, Card
from reach_routing.model.catalog import Catalog
from reach_routing.selection.candidates import permitted
from reach_tasks.free_text.writing_systems import MULTILINGUAL, encoder_advice
from reach_tasks.ledger import Ledger, fitness, keys, location
from reach_tasks.ledger.agents import AgentState
from reach_tasks.lifecycle import file_store_claim
from reach_tasks.network import proxy_for
from reach_tasks.reports import file_store, tenants
from reach_tasks.reports.findings import Finding
from reach_tasks.reports.schedules import schedules
from reach_tasks.settings import settings

_LEVELS = ("ok", "warning", "problem")
_OVERDUE_MS, _LONG_WAIT_MS = 10_000, 30_000
_CONNECT_S, _PORTS = 2, {"http": 80, "https": 443}


def diagnose(ledger: Ledger, capability: str | None = None) -> list[Object]:
    """All the findings, with the worst last."""
    findings: list[Finding] = []
    try:
        findings.extend(_redis(ledger))
        if not _has_problem(findings):
            findings.extend(_fleet(ledger, ledger.fleet.fresh(), capability))
            findings.extend(_archive(ledger) if capability is None else ())
            findings.extend(_schedules(ledger) if capability is None else ())
            findings.extend(tenants.findings(ledger))
    except StoreUnavailable as error:
        findings.append(Finding("problem", "Redis", error.message, "reach up"))
    if settings().files_url and capability is None:
        findings.append(_files(ledger))
    return [asdict(each) for each in sorted(findings, key=lambda each: _LEVELS.index(each.level))]


def _files(ledger: Ledger) -> Finding:
    if trouble := file_store.trouble():
        return Finding("problem", "files", trouble)
    with ignoring("store_unavailable", "store_unsafe", "overloaded"):  # Redis has findings of its own
        if not file_store_claim.is_ours(ledger):
            cause = "the store was claimed with another Redis, so this fleet leaves its unused files alone"
            advice = f"if no other fleet uses REACH_FILES_URL, delete the object `{file_store_claim.KEY}` there"
            return Finding("warning", "files", f"{cause}; {advice}")
    return Finding("ok", "files", "they can be written and read")


def _has_problem(findings: list[Finding]) -> bool:
    return any(each.level == "problem" for each in findings)


def _redis(ledger: Ledger) -> Iterator[Finding]:
    if objection := ledger.server.lacking_rights():
        yield Finding("problem", "Redis", f"it {objection}")
        return
    info = ledger.server.info()
    if not info.get("aof_enabled"):
        cause = "it has no persistence (AOF), so a restart loses every accepted task"
        level: Literal["warning", "problem"] = "warning" if settings().accept_data_loss else "problem"
        yield Finding(level, "Redis", cause, "redis-cli config set appendonly yes")
    elif objection := fitness.unfit(info):
        fix = "redis-cli config set maxmemory-policy noeviction" if "noeviction" in objection else None
        yield Finding("problem", "Redis", f"it {objection}", fix)
    elif (fsync := ledger.server.appendfsync()) == "always":
        yield Finding("ok", "Redis", "it syncs every write, so the loss window of a crash or a power failure is zero")
    else:
        window = "30 s" if fsync == "no" else "2 s"
        cause = f"unless appendfsync is always, a crash or a power failure has a loss window of the last {window}"
        yield Finding("warning", "Redis", cause, "redis-cli config set appendfsync always")
    if loss := _failover_loss(info.get("connected_slaves", 0)):
        yield Finding("warning", "Redis", loss)
    if info.get("maxmemory") and info["used_memory"] >= info["maxmemory"] * settings().memory_share:
        fix = f"redis-cli config set maxmemory {2 * info['maxmemory']}"
        yield Finding("warning", "Redis", "it is near its maxmemory, so new tasks are refused as overloaded", fix)


def _failover_loss(replicas: int) -> str | None:
    if not replicas:
        return "it has no replica, so at-most-once calls wait for one" if location.uses_sentinel() else None
    window = "a failover has a loss window of the writes that had not reached the promoted replica"
    claims = "an at-most-once call is sent only once its claim has reached"
    if replicas == 1:
        return f"{window}; {claims} it"
    return f"{window}; {claims} one of the {replicas}, so the one that is furthest ahead must be promoted"


def _fleet(ledger: Ledger, catalog: Catalog, name: str | None) -> Iterator[Finding]:
    try:
        capabilities = [catalog.exactly(name)] if name is not None else sorted(catalog.offers)
    except ReachError as error:
        yield Finding("problem", str(name), error.message, "reach capabilities")
        return
    if not capabilities:
        yield Finding("problem", "fleet", "it has no agents", "reach apply --file reach.yaml")
    cards = [catalog.cards[each] for each in sorted({each for one in capabilities for each in catalog.offers[one]})]
    health = ledger.agents.states([CONTROL.agent_id, *(card.agent_id for card in cards)])
    with ThreadPoolExecutor(32) as threads:
        found = threads.map(lambda card: list(_agent(card, health[card.agent_id], catalog)), cards)
        troubles = {card.agent_id: each for card, each in zip(cards, found, strict=True)}
    for capability in capabilities:
        yield _capability(capability, catalog, {agent_id for agent_id, each in troubles.items() if _has_problem(each)})
    yield from (finding for each in troubles.values() for finding in each)
    if name is None and (advice := encoder_advice(catalog.fleet)):
        yield Finding("warning", "free text", advice, f"REACH_ENCODER={MULTILINGUAL} reach worker --control")
    if not health[CONTROL.agent_id].workers:
        waiting = health[CONTROL.agent_id].queued or ledger.agents.queue_length(keys.CONTROL_QUEUE)
        cause = "no control worker is running, so free text, webhooks and tasks sent by name wait"
        yield Finding("problem" if waiting else "warning", CONTROL.agent_id, cause, "reach worker --control")


def _archive(ledger: Ledger) -> Iterator[Finding]:
    if not ledger.history.attached():
        return
    backlog = ledger.outbox.backlog()
    waiting = f"finished tasks that wait in Redis: {backlog.tasks:,}"
    try:
        ledger.outbox.check()
    except ReachError as error:
        yield Finding("problem", "archive", f"{error.message}; {waiting}")
        return
    if backlog.is_stalled:
        cause = f"no control worker with REACH_ARCHIVE_URL is copying to it; {waiting}"
        yield Finding("problem", "archive", cause, "reach worker --control")
    else:
        yield Finding("ok", "archive", f"it can be written to; {waiting}")


def _schedules(ledger: Ledger) -> Iterator[Finding]:
    now = ledger.server.now_ms()
    for row in schedules(ledger):
        subject, task_id = f"schedule {row['name']}", row["last_task_id"]
        if row["held_up"]:
            cause = f"its run {task_id} is still {row['last_status']}, and has held up {row['held_up']} more"
            yield Finding("problem", subject, cause, f"reach status {task_id}")
        elif (row["next_at"] or now) < now - _OVERDUE_MS:
            yield Finding("problem", subject, "it is overdue, and no worker has fired it", "reach worker --control")
        elif row["last_status"] == "FAILED":
            yield Finding("warning", subject, "its last run failed", f"reach status {task_id}")


def _capability(name: str, catalog: Catalog, troubled: set[str]) -> Finding:
    routes = [route for _, route in catalog.routes.get(name, ())]
    groups = [{*route.fallback, *route.weighted} for route in routes]
    if not catalog.plain_route(name) and (unrouted := permitted(catalog, name, None)):
        groups.append(unrouted)
    if not groups:
        return Finding("warning", name, "its agents are all on standby, so it is not served until a route names one")
    for group in groups:
        if group <= troubled:
            return Finding("problem", name, f"has no healthy agent: see {', '.join(sorted(group))}")
    served = f"is served by {', '.join(sorted(set().union(*groups) - troubled))}"
    if not catalog.plain_route(name) and len(groups) == len(routes):
        return Finding("warning", name, f"{served}, but only when a route's `when` holds")
    # Under a route, a step that fails moves only to a fallback, and not to another target.
    if any(len(group) == 1 for group in groups) or not all(route.fallback for route in routes):
        return Finding("warning", name, f"{served}, and has no fallback")
    return Finding("ok", name, served)


def _agent(card: Card, health: AgentState, catalog: Catalog) -> Iterator[Finding]:
    """An agent's problems, in the order to fix them: resuming helps only once the agent and its worker are back."""

    def problem(cause: str, fix: str) -> Finding:
        return Finding("problem", card.agent_id, cause, fix)

    try_it = f"curl -i {shlex.quote(card.endpoint)}" if card.endpoint else None
    if health.outage == "offline":
        cause = "it is offline: it missed three heartbeats, and is back with the next; restart its process"
        yield problem(cause, try_it or "reach list")
    if try_it and (error := _connection_error(card.endpoint or "")):
        yield problem(f"its endpoint {card.endpoint} is unreachable from here ({error}); start it", try_it)
    if not health.workers:
        yield problem(f"it has no worker, and {health.queued} steps wait", f"reach worker {card.worker_arguments}")
    if (count := _failing_attempts(health)) and (last := health.last_error):
        yield problem(f"{count} failed; its last error was {last.code}: {last.message}", f"reach trace {last.task_id}")
    if (pace := health.limiting_pace()) and health.queued + health.backing_off:
        who = f"its quota {card.quota}" if card.quota else "it"
        rate = f"{pace:,.0f}" if pace >= 10 else f"{pace:.2g}"
        yield Finding("warning", card.agent_id, f"{who} answers 429, so it gets at most {rate} calls a second")
    elif health.running and health.queued > health.held and health.oldest_wait_ms > _LONG_WAIT_MS:
        cause = f"its workers are full: {health.queued:,} queued, the oldest for {duration(health.oldest_wait_ms)}"
        yield Finding("warning", card.agent_id, cause, f"reach worker {card.worker_arguments}")
    if health.breaker == "half-open":
        yield Finding("warning", card.agent_id, "its breaker was open after failures in a row; one success closes it")
    elif health.breaker == "open":
        wait_s = catalog.breaker_policy(card).open_timeout_ms / 1000
        cause = f"its breaker is open after failures in a row; it is probed every {wait_s:g} s, or when resumed"
        yield problem(cause, f"reach resume {card.agent_id}")
    if health.outage == "paused":
        yield problem("it is paused", f"reach resume {card.agent_id}")


def _failing_attempts(health: AgentState) -> str | None:
    """Describes the failures, if most recent attempts failed. A long streak overrules the 15-minute rate."""
    failed, succeeded, streak = health.failed, health.succeeded, health.long_streak
    if failed > succeeded and streak <= 0:
        return f"{failed} of its {failed + succeeded} attempts in the last 15 minutes"
    return f"its last {-streak} attempts" if failed and streak < 0 else None


def _connection_error(url: str) -> str | None:
    """Only connects, since any request might make the agent act."""
    parts = urlsplit(url)
    if proxy_for(url):  # workers do not connect to it themselves
        return None
    try:
        socket.create_connection((parts.hostname, parts.port or _PORTS[parts.scheme]), _CONNECT_S).close()
    except (OSError, UnicodeError) as error:
        return str(getattr(error, "strerror", None) or error)
    return None
