"""Asking an OpenAI-compatible server. Its failures are an attempt's outcomes, so they are retried like an agent's."""

import httpx
from pydantic import BaseModel, Field, ValidationError

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object, dumps
from reach_routing.model import outcomes
from reach_routing.model.outcomes import Outcome
from reach_routing.model.usage import usage_in
from reach_tasks.ledger import Ledger
from reach_tasks.protocols.call import Call, Failed
from reach_tasks.protocols.http_transport import Answer, send
from reach_tasks.settings import settings

#: OpenAI's two reasons for an unfinished reply, and those of servers that imitate it.
_UNFINISHED = "length content_filter max_tokens model_length error abort insufficient_system_resource".split()
_refusing_temperature: set[str] = set()


class _Part(BaseModel):
    type: str = "text"
    text: str = ""


class _Message(BaseModel):
    content: str | list[_Part] | None = None


class Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None

    @property
    def text(self) -> str:
        """Without the reasoning that some models put first."""
        content = self.message.content or ""
        whole = content if isinstance(content, str) else "".join(part.text for part in content if part.type == "text")
        return whole.rpartition("</think>")[2].strip()

    @property
    def is_cut_off(self) -> bool:
        return (self.finish_reason or "").lower() in _UNFINISHED


class _Completion(BaseModel):
    choices: list[Choice] = Field(min_length=1)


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


def _refuses_temperature(answer: Answer | Outcome) -> bool:
    """As reasoning models do."""
    return answer.status in (400, 422) and b"temperature" in (answer.body or b"").lower()


def ask(call: Call, messages: list[Object]) -> Choice:
    options = settings()
    base = httpx.URL(options.llm_base_url or "")
    url = base.copy_with(path=f"{base.path.rstrip('/')}/chat/completions")
    headers = {"Content-Type": "application/json", "traceparent": call.traceparent}
    if _key():
        headers["Authorization"] = f"Bearer {_key()}"
    call.terms.timeout_ms, call.ends = options.llm_timeout_ms, None  # a second question gets as long as the first

    def post(**sampling: float) -> Answer | Outcome:
        return send(
            call, str(url), headers, dumps({"model": options.llm_model, **sampling, "messages": messages}).encode()
        )

    if options.llm_model in _refusing_temperature:
        answer = post()
    elif _refuses_temperature(answer := post(temperature=0)) and isinstance(answer := post(), Answer):
        _refusing_temperature.add(options.llm_model)
    if not isinstance(answer, Answer):
        # The task's sender reads this, and a server that refuses a key may quote it, whole or in part.
        if answer.status in (401, 403) or (answer.status and len(_key()) >= 8 and _key()[:8] in answer.cause):
            answer.cause = f"HTTP {answer.status}; check REACH_LLM_API_KEY"
        answer.cause = f"the model: {answer.cause}"
        raise Failed(answer)
    if isinstance(usage := usage_in(answer.body), dict):
        tokens = {"input_tokens": usage.get("prompt_tokens"), "output_tokens": usage.get("completion_tokens")}
        call.meter.add(tokens | {"model": options.llm_model})
    try:
        return _Completion.model_validate_json(answer.body).choices[0]
    except ValidationError:
        raise Failed(outcomes.invalid("REACH_LLM_BASE_URL did not answer with a chat completion")) from None
