"""From a free-text request to a plan. Whether the matcher or a model proposes it, it is checked like any submission."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from reach_routing.common.errors import Mistake, ReachError
from reach_routing.common.fields import CapabilityName, JsonObject, Model, Name, one_or_many
from reach_routing.common.limits import Limits
from reach_routing.common.payload import Object, encode
from reach_routing.fleet.access import Caller
from reach_routing.free_text.json_objects import objects_in
from reach_routing.model.catalog import Catalog, Resolved
from reach_routing.model.plans import Plan, Planned
from reach_routing.model.workflows import StepSpec, Workflow
from reach_routing.selection.candidates import Need, candidates
from reach_routing.workflows.compiler import compile_workflow

MOST_STEPS = 20
#: Models often number their steps.
StepId = Annotated[Name, BeforeValidator(lambda given: str(given) if type(given) is int else given)]


@dataclass
class Unsure(Exception):
    """The request goes to the default agent, or back to its sender."""

    cause: str
    candidates: list[str] = field(default_factory=list)


class ProposedStep(Model):
    """It has no expression, so nothing that a model writes is ever evaluated."""

    synonyms = {"intent": "capability"}

    id: StepId
    capability: CapabilityName
    #: Its part of the request, in words.
    goal: str | None = None
    params: JsonObject | None = None
    depends_on: Annotated[list[StepId], one_or_many] = []


class Answer(Model):
    """A model's reading of a request. With neither intents nor steps, it says that nothing fits."""

    intents: Annotated[list[CapabilityName], one_or_many, Field(max_length=MOST_STEPS)] = []
    params: JsonObject = {}
    steps: Annotated[list[ProposedStep], Field(max_length=MOST_STEPS)] = []

    @property
    def names(self) -> set[str]:
        return {*self.intents, *(step.capability for step in self.steps)}

    @classmethod
    def within(cls, reply: str) -> "Answer":
        """The one JSON object in a reply, which may have fences and prose around it."""
        found = []
        for value in objects_in(reply):
            if value.keys() & {"intents", "steps"} and value not in found:
                found.append(value)
        if len(found) != 1:
            raise Mistake((), "there should be one JSON object, with intents or steps")
        answer = cls.read(found[0])
        if answer.intents and answer.steps:
            raise Mistake((), "give intents or steps, not both")
        return answer


@dataclass
class Request:
    text: str
    #: What the producer sent with the text. They win over a model's.
    params: Object
    caller: Caller
    catalog: Catalog
    limits: Limits
    metadata: Object = field(default_factory=dict)
    #: For `routing.semantic`: the text is a name that no agent offers.
    is_name: bool = False
    #: For the trace: the matcher, the model or the cache; and the matcher's ranking, if it was asked.
    read_by: str = "matcher"
    scores: list[tuple[str, float]] = field(default_factory=list)

    @cached_property
    def allowed(self) -> list[str]:
        return [name for name in sorted(self.catalog.offers) if self.caller.may(name) and self.catalog.is_served(name)]

    def matched(self, capability: str) -> Planned:
        """With no model to read params out of the text, an agent gets the text itself, if it takes `request`."""
        return self._single(self.catalog.exactly(capability), {})

    def answered(self, answer: Answer) -> Planned:
        """Raises `ReachError` for an answer that must not be acted on."""
        if self.is_name:
            return self._renamed(answer)
        if not answer.names:
            raise Unsure("the model found no capability that fits the request, or a required param is missing")
        names = list(dict.fromkeys(map(self._permitted, answer.intents)))
        if len(names) == 1:
            return self._single(names[0], answer.params)
        steps = [ProposedStep(id=name, capability=name) for name in names] or answer.steps
        try:
            specs = [self._spec(step, answer.params) for step in steps]
            plan = compile_workflow(Workflow(steps=specs), self.catalog, self.limits)
        except Mistake as mistake:
            raise ReachError("invalid_workflow", str(mistake)) from None
        return self._checked(plan, answer.params | self.params | {"request": self.text})

    def _renamed(self, answer: Answer) -> Planned:
        if len(answer.intents) != 1:
            raise Unsure(f"no agent offers {self.text!r}, or anything that means the same")
        if self._needs_approval(name := self._permitted(answer.intents[0])):
            raise ReachError("capability_not_found", f"{name} must be asked for by its name")
        warning = f"no agent offers {self.text}; the model chose {name} for it"
        # The params are the sender's, so a schema's refusal is not the model's to mend.
        return self._planned(Plan.single(Resolved(name, warning=warning)), self.params)

    def to_default_agent(self, doubt: str) -> Planned | None:
        if not (agent_id := self.catalog.default_agent):
            return None
        offered = [each.name for each in self.catalog.cards[agent_id].capabilities]
        name = self.text if self.is_name else offered[0] if len(offered) == 1 else "request"
        plan = Plan.single(Resolved(name, agent_id, f"{doubt}; the default agent {agent_id} served it"))
        try:
            self.caller.check_calls([name] if self.is_name else offered)
            return self._checked(plan, self.params if self.is_name else self.params | {"request": self.text})
        except ReachError:
            return None

    def _single(self, capability: str, params: Object) -> Planned:
        name, approval = Resolved(self._permitted(capability)), self._needs_approval(capability)
        params = params | self.params
        told = self._with_text(capability, params)
        # Where only some providers take the text, each is sent what it declares.
        mixed = told != params and not all(self._takes_text(capability))
        return self._checked(Plan.single(name, approval=approval, whole=not mixed), told)

    def _spec(self, step: ProposedStep, shared: Object) -> StepSpec:
        if step.id.startswith("reach."):
            raise Mistake(("steps",), "ids that start with `reach.` are reserved")
        name = self._permitted(step.capability)
        goal = (step.goal or "").strip() if any(self._takes_text(name)) else ""
        params = (step.params or self._declared(name, shared)) | self._declared(name, self.params)
        own = {"params": self._with_text(name, params, goal)} if step.params or goal else {}
        return StepSpec(
            id=step.id, capability=name, depends_on=step.depends_on, approval=self._needs_approval(name), **own
        )

    def _declared(self, capability: str, params: Object) -> Object:
        """The params that some provider of the capability declares."""
        return dict(pair for offer in self.catalog.offers[capability].values() for pair in offer.cut(params).items())

    def _with_text(self, capability: str, params: Object, goal: str = "") -> Object:
        return params | {"request": goal or self.text} if any(self._takes_text(capability)) else params

    def _takes_text(self, capability: str) -> list[bool]:
        """For each provider, whether it accepts the param `request`."""
        schemas = [offer.input_schema for offer in self.catalog.offers[capability].values()]
        return [schema is None or "request" in schema.json.get("properties", ()) for schema in schemas]

    def _permitted(self, name: str) -> str:
        """A name that the caller may not call is as unknown as one that is made up, and suggests no other."""
        capability = self.catalog.canonical(name)
        if capability not in self.catalog.offers or not self.caller.may(capability):
            raise ReachError("capability_not_found", f"{name} is not one of the listed capabilities")
        return capability

    def _needs_approval(self, capability: str) -> bool:
        return capability in self.catalog.leads_to_at_most_once

    def _checked(self, plan: Plan, params: Object) -> Planned:
        """Checks that every step has a candidate, not only the first, so that half a plan never runs."""
        for node in plan.steps.values():
            own: Any = params if node.spec.inherits else node.spec.params
            encode(own, "params", self.limits)
            need = Need(node.spec.capability or "", own, self.metadata, cuts=node.cuts, only_agent=node.agent_id)
            candidates(self.catalog, need)
        return self._planned(plan, params)

    def _planned(self, plan: Plan, params: Object) -> Planned:
        scores = [{"capability": name, "score": round(score, 3)} for name, score in self.scores[:5]]
        return Planned(plan, encode(params, "params", self.limits), {"by": self.read_by, "scores": scores})
