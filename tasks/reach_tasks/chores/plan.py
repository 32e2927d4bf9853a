"""Turning a task's free text, or its unknown name, into the plan that it then runs."""

from datetime import datetime

from reach_routing import prompts
from reach_routing.access import Caller
from reach_routing.errors import Mistake, ReachError, suggest
from reach_routing.outcomes import Kind, Outcome
from reach_routing.payload import Object
from reach_routing.plans import Planned
from reach_routing.requests import Answer, Request
from reach_tasks import registry
from reach_tasks.language import llm, precedents
from reach_tasks.language.matching import match
from reach_tasks.protocols.call import Call
from reach_tasks.settings import settings

#: The model sees every capability up to this many; beyond it, the matcher's best.
SHORTLIST = 30


class _Unsure(Exception):
    pass


def run(call: Call) -> Outcome:
    head, text = call.task.head, call.task.text("request")
    caller = Caller(name=head.owner, role="producer", may_call=head.may_call)
    planner = _Planner(
        call, Request(text or head.name, call.params, caller, registry.fresh(), settings(), head.metadata)
    )
    try:
        planned = (
            planner.name() if text is None else planner.by_model() if llm.is_configured() else planner.by_matcher()
        )
    except _Unsure as unsure:
        if not (default := planner.request.to_default_agent(str(unsure), is_name=text is None)):
            code = "capability_not_found" if text is None else "needs_clarification"
            return Outcome(Kind.REFUSED, code, f"{unsure}{planner.nearest()}")
        planned = default
    except llm.Failed as failed:
        return failed.outcome
    except ReachError as error:
        if error.code == "permission_denied":
            return Outcome(Kind.REFUSED, error.code, error.message)
        if error.code == "encoder_unavailable":
            return Outcome(Kind.RETRYABLE, "agent_unavailable", error.message)
        raise
    planned.why = {
        "by": planner.by,
        "scores": [{"capability": name, "score": round(score, 3)} for name, score in planner.scores[:5]],
    }
    return Outcome(Kind.SUCCESS, planned=planned)


class _Planner:
    def __init__(self, call: Call, request: Request) -> None:
        self.call, self.request = call, request
        self.allowed = [name for name in sorted(request.catalog.offers) if request.caller.may(name)]
        self.by, self.scores = "matcher", list[tuple[str, float]]()

    def by_matcher(self) -> Planned:
        request = self.request
        found = match(request.catalog, request.text)
        self.scores = [each for each in found.candidates if request.caller.may(each[0])]
        if found.capability is None:
            raise _Unsure("no capability clearly fits the request")
        if not request.caller.may(found.capability):
            raise ReachError("permission_denied", "the request fits a capability that this caller may not call")
        try:
            return request.matched(found.capability)
        except ReachError as error:
            raise _Unsure(f"the request fits {found.capability}, but {error.message}") from None

    def by_model(self) -> Planned:
        request, task, context = self.request, self.call.task, self.call.context
        date = f"{datetime.fromtimestamp(task.state.created_at / 1000):%A %Y-%m-%d}"
        conversation = [context[part] for part in ("messages", "summary", "state")]
        question = self._question(date, conversation, request.params, request.metadata)
        if answer := self._cached(question):
            return self._checked(answer)
        # A follow-up says little by itself, so what was asked last helps to pick the shortlist.
        names = self._shortlist(self.allowed, request.text, *(each["content"] for each in context["messages"][-2:-1]))
        worked = prompts.most_alike(request.text, precedents.succeeded(task.head.owner), set(self.allowed))
        return self._ask(
            question, prompts.for_request(request.text, prompts.listing(request.catalog, names), date, context, worked)
        )

    def name(self) -> Planned:
        request = self.request
        if not llm.is_configured():
            raise _Unsure(f"no agent offers {request.text!r}, and routing.semantic needs REACH_LLM_BASE_URL")
        if answer := self._cached(question := self._question("name")):
            return self._checked(answer)
        names = self._shortlist(
            [name for name in self.allowed if name not in request.catalog.at_most_once], request.text
        )
        return self._ask(question, prompts.for_name(request.text, prompts.listing(request.catalog, names)))

    def nearest(self) -> str:
        if self.scores:
            return f"; candidates: {', '.join(f'{name} ({score:.2f})' for name, score in self.scores[:3])}"
        return suggest(self.request.text, self.allowed)

    def _question(self, *facts: object) -> str:
        request = self.request
        asker = request.caller.name, request.caller.may_call
        return precedents.question_id(asker, request.catalog.revision, settings().llm_model, request.text, *facts)

    def _cached(self, question: str) -> Answer | None:
        answer = precedents.cached(question)
        self.by = "cache" if answer else "model"
        return answer

    def _shortlist(self, names: list[str], *texts: str) -> list[str]:
        if len(names) <= SHORTLIST:
            return names
        wanted, most = set(names).__contains__, SHORTLIST // len(texts)
        ranked = [match(self.request.catalog, text, wanted, most).candidates for text in texts]
        self.scores = ranked[0]
        return sorted({name for each in ranked for name, _ in each})

    def _ask(self, question: str, messages: list[Object]) -> Planned:
        for _ in range(2):
            reply = llm.ask(self.call, messages)
            try:
                if reply.is_cut_off:
                    raise Mistake((), "it was cut off")
                planned = self._checked(answer := Answer.within(reply.text))
            except (Mistake, ReachError) as error:
                cause = (error.message if isinstance(error, ReachError) else str(error))[:300]
                messages = [*messages, *prompts.correction(reply.text, cause)]
            else:
                planned.fields = precedents.remember(self.call.task, question, self.request.text, answer)
                return planned
        raise _Unsure(f"the model's answer could not be used: {cause}")

    def _checked(self, answer: Answer) -> Planned:
        if self.call.task.text("request") is None:
            if len(answer.intents) != 1:
                raise _Unsure(f"no agent offers {self.request.text!r}, or anything that means the same")
            return self.request.renamed(answer.intents[0])
        if not answer.intents and not answer.steps:
            raise _Unsure("the model found no capability that fits the request, or a required param is missing")
        return self.request.answered(answer)
