"""An attempt's `url` for one file. It opens nothing else, so an agent can pass it on without its `reply_to`."""

import hmac
from urllib.parse import quote

from reach_routing.model.steps import Step
from reach_tasks.settings import settings

PATH = "/v1/downloads/"


def url(step: Step, file_id: str) -> str:
    ticket = quote(f"{step.agent}~{step.lease}~{signature(step, file_id)}")
    return f"{settings().public_url.rstrip('/')}{PATH}{ticket}/{file_id}"


def signature(step: Step, file_id: str) -> str:
    return hmac.new((step.secret or "").encode(), file_id.encode(errors="replace"), "sha256").hexdigest()[:32]
