"""What an exception from a tool means, as the reply that an HTTP agent would give."""

import math
from collections.abc import Iterator
from contextlib import suppress

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object
from reach_routing.model.outcomes import Kind
from reach_tasks.agents.agent import Final, NeedHandover, Retryable, Throttled
from reach_tasks.telemetry.logs import frames, log

_STATUSES = ((Retryable, "failed_retryable"), (Final, "failed_final"), (NeedHandover, "need_handover"))


def failure(status: str, message: str, **details: object) -> Object:
    return {"status": status, "error": message[:1000].encode(errors="replace").decode(), "meta": {"reach": details}}


def raised(error: BaseException, request: Object, *, midway: bool) -> Object:
    """The reply for an exception. With `midway` the tool had started, so an unknown exception may follow an effect."""
    for kind, status in _STATUSES:
        if isinstance(error, kind):
            return failure(status, str(error))
    if isinstance(error, Throttled):
        return _throttled(str(error) or "the tool is throttled", _milliseconds(error.retry_after), midway=False)
    if isinstance(error, ReachError) and error.code != "store_unavailable":
        return failure("failed_final", error.message, code=error.code, midway=midway)
    for cause in _causes(error):
        if isinstance(cause, ReachError) and cause.code == "budget_exceeded":
            return raised(cause, request, midway=midway)
        if isinstance(cause, Throttled):
            return _throttled(str(cause) or "the tool is throttled", _milliseconds(cause.retry_after), midway)
        if _status_of(cause) == 429:
            return _throttled(f"{type(cause).__name__}: {cause}", _asked_wait_ms(cause), midway)
    log.warning("a tool raised", trace_id=request["trace_id"], task_id=request["task_id"], **frames(error))
    return failure("failed_retryable", f"{type(error).__name__}: {error}", midway=midway)


def _throttled(message: str, wait_ms: int | None, midway: bool) -> Object:
    details = {"kind": Kind.THROTTLED, "code": "throttled", "retry_after_ms": wait_ms, "midway": midway}
    return failure("failed_retryable", message, **details)


def _milliseconds(seconds: float | str | None) -> int | None:
    with suppress(TypeError, ValueError, OverflowError):
        return math.ceil(float(seconds or "") * 1000)
    return None


def _causes(error: BaseException) -> Iterator[BaseException]:
    """Frameworks wrap their SDK's exception, and task groups gather several."""
    found = [error]
    for each in found:
        yield each
        within = [each.__cause__, *(each.exceptions if isinstance(each, BaseExceptionGroup) else ())]
        found += [cause for cause in within if cause is not None and cause not in found]


def _status_of(error: BaseException) -> object:
    """The models' SDKs have `status_code`, httpx and requests a `response`, and aiohttp and urllib `status`."""
    response = getattr(error, "response", None)
    return (
        getattr(error, "status_code", None) or getattr(response, "status_code", None) or getattr(error, "status", None)
    )


def _asked_wait_ms(error: BaseException) -> int | None:
    from reach_tasks.protocols.http_transport import (
        retry_after_ms,  # it loads httpx, which most tools' processes never need
    )

    for cause in _causes(error):
        if headers := getattr(getattr(cause, "response", None), "headers", None) or getattr(cause, "headers", None):
            return retry_after_ms(headers)
    return None
