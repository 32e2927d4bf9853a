"""Turning a task's free text, or its unknown name, into the plan that it then runs."""

from reach_routing.common.errors import ReachError, suggest
from reach_routing.fleet.access import Caller, denied
from reach_routing.free_text.negation import prohibited
from reach_routing.free_text.requests import Request, Unsure
from reach_routing.model.outcomes import Kind, Outcome
from reach_routing.model.plans import Planned
from reach_tasks.free_text import llm
from reach_tasks.free_text.llm_planner import by_model
from reach_tasks.free_text.matching import match
from reach_tasks.protocols.call import Call
from reach_tasks.settings import settings


def run(call: Call) -> Outcome:
    head, text = call.task.head, call.task.text("request")
    caller = Caller(name=head.owner, role="producer", may_call=head.may_call)
    catalog = call.task.ledger.fleet.fresh()
    request = Request(text or head.name, call.params, caller, catalog, settings(), call.task.metadata, text is None)
    try:
        return Outcome(Kind.SUCCESS, planned=(by_model if llm.is_configured() else _by_matcher)(call, request))
    except Unsure as unsure:
        return _when_unsure(request, unsure)
    except ReachError as error:
        if error.code == "permission_denied":
            return Outcome(Kind.REFUSED, error.code, error.message)
        if error.code == "encoder_unavailable":
            return Outcome(Kind.RETRYABLE, "agent_unavailable", error.message)
        raise


def _by_matcher(call: Call, request: Request) -> Planned:
    if request.is_name:
        raise Unsure(f"no agent offers {request.text!r}, and routing.semantic needs REACH_LLM_BASE_URL")
    found = match(request.catalog, request.text, request.caller.may, taught=call.task.ledger.examples.fresh())
    request.scores = found.candidates
    if found.capability is None:
        raise Unsure("no capability clearly fits the request")
    if not request.caller.may(found.capability):
        raise denied("the request fits a capability that this caller may not call")
    try:
        return request.matched(found.capability)
    except ReachError as error:
        raise Unsure(f"the request fits {found.capability}, but {error.message}") from None


def _when_unsure(request: Request, unsure: Unsure) -> Outcome:
    cause = unsure.cause
    if not request.is_name and prohibited(request.text):
        cause = f"the request says not to do something, and {cause}"
    elif planned := request.to_default_agent(cause):
        return Outcome(Kind.SUCCESS, planned=planned)
    nearest = unsure.candidates or [f"{name} ({score:.2f})" for name, score in request.scores[:3]]
    hint = f"; candidates: {', '.join(nearest)}" if nearest else suggest(request.text, request.allowed)
    code = "capability_not_found" if request.is_name else "needs_clarification"
    return Outcome(Kind.REFUSED, code, cause + hint)
