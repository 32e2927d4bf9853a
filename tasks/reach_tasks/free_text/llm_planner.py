"""Planning a request with a language model: the cache, the prompt, and one more try after a bad answer."""

from datetime import datetime

from reach_routing.common.errors import Mistake, ReachError
from reach_routing.common.payload import Object
from reach_routing.free_text import prompts
from reach_routing.free_text.requests import Answer, Request, Unsure
from reach_routing.model.plans import Planned
from reach_routing.policy import sessions
from reach_tasks.free_text import llm, plan_cache
from reach_tasks.free_text.matching import Taught, match
from reach_tasks.ledger.records import TaskView
from reach_tasks.protocols.call import Call
from reach_tasks.settings import settings

#: The model sees every capability up to this many; beyond it, the matcher's best.
SHORTLIST = 30


def by_model(call: Call, request: Request) -> Planned:
    date = f"{datetime.fromtimestamp(call.task.state.created_at / 1000):%A %Y-%m-%d}"
    reader = call.card.model_copy(update={"context_budget": prompts.LONGEST_HISTORY})
    context = sessions.view(call.task.ledger.sessions.seen_by(call.task), reader)
    asker = call.task.head.scope, request.caller.may_call, request.catalog.revision, settings().llm_model
    facts = () if request.is_name else (date, context, request.params, request.metadata)
    question = plan_cache.question_id(asker, request.text, *facts)
    if answer := plan_cache.cached(call.task.ledger, question):
        request.read_by = "cache"
        return request.answered(answer)
    request.read_by = "model"
    answer, planned = _ask(call, request, _prompt(call.task, request, date, context))
    planned.fields = plan_cache.remember(call.task, question, answer, request)
    return planned


def _prompt(task: TaskView, request: Request, date: str, context: Object) -> list[Object]:
    taught = task.ledger.examples.fresh()
    if request.is_name:
        names = [name for name in request.allowed if name not in request.catalog.leads_to_at_most_once]
        return prompts.for_name(request.text, _listing(request, names, taught))
    # A follow-up says little by itself, so what was asked last helps to pick the shortlist.
    listed = _listing(request, request.allowed, taught, *(each["content"] for each in context["messages"][-2:-1]))
    worked = prompts.most_alike(request.text, task.ledger.learning.good_plans(task), set(request.allowed))
    return prompts.for_request(request, listed, date, context, worked)


def _listing(request: Request, names: list[str], taught: Taught = (), *earlier: str) -> list[Object]:
    """Operators' corrections help to pick the shortlist. Their text is other callers', so the model never sees it."""
    if len(names) > SHORTLIST:
        wanted, most = set(names).__contains__, SHORTLIST // (1 + len(earlier))
        ranked = [match(request.catalog, text, wanted, most, taught).candidates for text in (request.text, *earlier)]
        request.scores, names = ranked[0], sorted({name for each in ranked for name, _ in each})
    return prompts.listing(request.catalog, names)


def _ask(call: Call, request: Request, messages: list[Object]) -> tuple[Answer, Planned]:
    answer = Answer()
    for _ in range(2):
        reply = llm.ask(call, messages)
        try:
            if reply.is_cut_off:
                raise Mistake((), "it was cut off")
            answer = Answer.within(reply.final_text)
            return answer, request.answered(answer)
        except (Mistake, ReachError) as error:
            cause = (error.message if isinstance(error, ReachError) else str(error))[:300]
            messages = [*messages, *prompts.correction(reply.final_text, cause)]
    raise Unsure(f"the model's answer could not be used: {cause}", sorted(answer.names & set(request.allowed)))
