"""Asking Reach's own model. Its failures are an attempt's outcomes, so they are retried like an agent's."""

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object
from reach_routing.model.outcomes import Outcome
from reach_tasks.ledger import Ledger
from reach_tasks.model_answers import ModelAnswer
from reach_tasks.protocols import chat_completions
from reach_tasks.protocols.call import Call, Failed
from reach_tasks.settings import settings

_refusing_temperature: set[str] = set()


def is_configured() -> bool:
    return settings().llm_base_url is not None


def announce(ledger: Ledger) -> None:
    """As a control worker starts: the ledger keeps old turns for a summary only if someone can write one."""
    if is_configured() and not settings().llm_model:
        raise ReachError("invalid_settings", "REACH_LLM_BASE_URL is set, so REACH_LLM_MODEL must name a model")
    if not (_key().isascii() and _key().isprintable()):
        raise ReachError("invalid_settings", "REACH_LLM_API_KEY should be one line of ASCII")
    ledger.sessions.set_summarized(is_configured())


def _key() -> str:
    return key.get_secret_value().strip() if (key := settings().llm_api_key) else ""


def _refuses_temperature(outcome: Outcome) -> bool:
    """As reasoning models do."""
    return outcome.status in (400, 422) and b"temperature" in outcome.body.lower()


def ask(call: Call, messages: list[Object]) -> ModelAnswer:
    # A second question gets as long as the first.
    call.terms.timeout_ms, call.ends = settings().llm_timeout_ms, None
    model = settings().llm_model
    if model not in _refusing_temperature:
        try:
            return _post(call, {"model": model, "temperature": 0, "messages": messages})
        except Failed as failed:
            if not _refuses_temperature(failed.outcome):
                raise
    answer = _post(call, {"model": model, "messages": messages})
    _refusing_temperature.add(model)
    return answer


def _post(call: Call, body: Object) -> ModelAnswer:
    headers = {"traceparent": call.traceparent} | ({"Authorization": f"Bearer {_key()}"} if _key() else {})
    try:
        return chat_completions.complete(
            call, settings().llm_base_url or "", headers, body, {"REACH_LLM_API_KEY": _key()}
        )
    except Failed as failed:
        failed.outcome.cause = f"the model: {failed.outcome.cause}"
        raise
