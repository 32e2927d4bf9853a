"""Asking an OpenAI-compatible server. Its failures are an attempt's outcomes, so they are retried like an agent's."""

from dataclasses import dataclass

import httpx
from pydantic import BaseModel, Field, ValidationError

from reach_routing import outcomes
from reach_routing.errors import ReachError
from reach_routing.outcomes import Outcome
from reach_routing.payload import Object, dumps
from reach_tasks import keys, store
from reach_tasks.protocols.call import Call
from reach_tasks.protocols.posting import Answer, Line
from reach_tasks.settings import settings


@dataclass
class Failed(Exception):
    outcome: Outcome


class _Message(BaseModel):
    content: str | None = None


class Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None

    @property
    def text(self) -> str:
        return self.message.content or ""

    @property
    def is_cut_off(self) -> bool:
        return self.finish_reason in ("length", "content_filter")


class _Completion(BaseModel):
    choices: list[Choice] = Field(min_length=1)


def is_configured() -> bool:
    return settings().llm_base_url is not None


def announce() -> None:
    """As a control worker starts: the ledger keeps old turns for a summary only if someone can write one."""
    if is_configured() and not settings().llm_model:
        raise ReachError("invalid_settings", "REACH_LLM_BASE_URL is set, so REACH_LLM_MODEL must name a model")
    store.exchange(("SET", keys.HAS_LLM, 1) if is_configured() else ("DEL", keys.HAS_LLM))


def ask(call: Call, messages: list[Object]) -> Choice:
    options = settings()
    base = httpx.URL(options.llm_base_url or "")
    url = base.copy_with(path=f"{base.path.rstrip('/')}/chat/completions")
    headers = {"Content-Type": "application/json", "traceparent": call.traceparent}
    if options.llm_api_key:
        headers["Authorization"] = f"Bearer {options.llm_api_key.get_secret_value().strip()}"
    body = dumps({"model": options.llm_model, "temperature": 0, "messages": messages})
    call.terms.timeout_ms, line = options.llm_timeout_ms, Line.to(url)
    with line.transport:
        answer = line.post(call, str(url), headers, body.encode())
    if not isinstance(answer, Answer):
        answer.cause = f"the model: {answer.cause}"
        raise Failed(answer)
    try:
        return _Completion.model_validate_json(answer.body).choices[0]
    except ValidationError:
        raise Failed(outcomes.invalid("REACH_LLM_BASE_URL did not answer with a chat completion")) from None
