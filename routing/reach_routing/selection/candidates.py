"""Which agents may serve a step, in tiers of preference. Live state plays no part here."""

from dataclasses import dataclass, field, replace

from reach_routing.common.errors import ReachError
from reach_routing.common.expressions import MissingField, expression
from reach_routing.common.payload import Object
from reach_routing.model.catalog import Catalog, Offer
from reach_routing.model.fleet import Route
from reach_routing.model.steps import History, Step, Task

_IS_A_CALLER = "is waiting for this call"
_ON_STANDBY = "is on standby"


@dataclass(slots=True)
class Need:
    """The input to routing: what a step asks for, and which agents it has tried."""

    capability: str
    params: Object
    metadata: Object = field(default_factory=dict)
    #: Each agent is sent only the params that it declares.
    cuts: bool = False
    history: History = field(default=History())
    #: The (agent, capability) that it is with now.
    current: tuple[str, str] | None = None
    only_agent: str | None = None
    callers: tuple[str, ...] = ()
    #: The agent that has its checkpoints, and so is chosen while it is up.
    resumes_at: str | None = None
    #: For a direct call: the capabilities of the last caller that wait for it. That agent may serve its others.
    calling_tools: tuple[str, ...] = ()
    #: Params that a person has just typed, which a schema should judge rather than cut.
    kept: frozenset[str] = frozenset()

    @classmethod
    def of(cls, task: Task, step: Step, params: Object | None = None) -> "Need":
        """By default, with the params that are stored for the step."""
        node, forwards = step.node_in(task.plan), step.history.forwards
        is_direct = all((each.agent,) == task.callers[-1:] for each in forwards)
        return cls(
            capability=node.spec.capability or "",
            params=task.shown(step) if params is None else params,
            metadata=task.metadata,
            cuts=node.cuts,
            history=step.history,
            current=(step.agent, step.capability) if step.agent and step.capability else None,
            only_agent=node.agent_id,
            callers=task.callers,
            resumes_at=step.resumes_at,
            calling_tools=task.calling_tools if is_direct else (),
        )

    def afresh(self) -> "Need":
        """As if no agent had had the step yet."""
        return replace(self, history=History(), current=None)

    def is_waited_for_by(self, offer: Offer) -> bool:
        if self.calling_tools and offer.agent_id == self.callers[-1]:
            return offer.capability.name in self.calling_tools
        return offer.agent_id in self.callers

    def sent_to(self, offer: Offer) -> Object:
        if not self.cuts and offer.capability.name == self.capability:
            return self.params
        cut = offer.cut(self.params)
        return cut | {name: self.params[name] for name in self.kept} if self.kept else cut


@dataclass(slots=True)
class Candidates:
    """A later tier serves only when no agent of an earlier one can."""

    tiers: list[list[Offer]]
    lost: dict[str, str]
    route: Route | None
    route_index: int | None


def matching_route(catalog: Catalog, need: Need) -> tuple[int, Route] | tuple[None, None]:
    values = {"params": need.params, "metadata": need.metadata}
    for index, route in catalog.routes.get(need.capability, ()):
        try:
            if route.when is None or expression(route.when).holds(lambda path: values.get(str(path[0]))):
                return index, route
        except MissingField:
            continue
    return None, None


def permitted(catalog: Catalog, capability: str, route: Route | None) -> set[str]:
    """The agents that a step may ever reach."""
    if route:
        return route.agents
    routes = [each for _, each in catalog.routes.get(capability, ())]
    conditional = {agent for each in routes if each.when is not None for agent in each.agents}
    return catalog.offers.get(capability, {}).keys() - conditional - catalog.standby


def candidates(catalog: Catalog, need: Need) -> Candidates:
    """The offers that may serve the step, in tiers. Raises if there is none."""
    if need.history.stays_with:
        index, route = matching_route(catalog, need)  # for its timeout and retry policy
        found = Candidates([[_where_it_may_have_run(catalog, *need.history.stays_with)]], {}, route, index)
    elif need.only_agent:
        found = Candidates([[catalog.offer(need.only_agent, need.capability)]], {}, None, None)
    else:
        if need.capability not in catalog.offers:  # it has left the fleet since the task began, or become an alias
            need = replace(need, capability=catalog.exactly(need.capability))
        found = _by_route(catalog, need)
    tiers, objections, seen = [], [], set()
    for tier in found.tiers:
        kept = []
        for offer in tier:
            if offer.key in seen:
                continue
            seen.add(offer.key)
            if offer.key in need.history.left:
                found.lost[offer.agent_id] = "already failed this step"
            elif need.is_waited_for_by(offer):
                found.lost[offer.agent_id] = _IS_A_CALLER
            elif objection := offer.input_schema and offer.input_schema.objection(need.sent_to(offer), "params"):
                found.lost[offer.agent_id] = "its schema refuses the params"
                objections.append(f"{offer.agent_id} refuses {objection}")
            else:
                kept.append(offer)
        if kept:
            tiers.append(kept)
    if not tiers:
        raise _why_no_candidate(need, found, objections)
    found.tiers = tiers
    return found


def sendable(catalog: Catalog, need: Need) -> Object:
    """The params that some candidate would be sent, and those that pick its route: what a person is shown."""
    sent = {key for tier in candidates(catalog, need).tiers for offer in tier for key in need.sent_to(offer)}
    conditions = [route.when for _, route in catalog.routes.get(need.capability, ()) if route.when]
    read = {path[:2] for condition in conditions for path in expression(condition).paths}
    if ("params",) in read:  # such as `"vip" in params`, where any of them may pick the route
        return need.params
    return {key: value for key, value in need.params.items() if key in sent or ("params", key) in read}


def _where_it_may_have_run(catalog: Catalog, agent_id: str, capability: str) -> Offer:
    for offer in _offered(catalog, agent_id, capability):
        return offer
    cause = f"{agent_id} may have run this call, so no other agent gets it, and it no longer offers {capability}"
    raise ReachError("agent_unavailable", cause)


def _by_route(catalog: Catalog, need: Need) -> Candidates:
    offers, history = catalog.offers[need.capability], need.history
    index, route = matching_route(catalog, need)
    allowed = permitted(catalog, need.capability, route)
    lost = dict.fromkeys(offers.keys() - allowed, "not in the route" if route else "serves only under a route's `when`")
    if catalog.standby and not route:
        lost |= dict.fromkeys(catalog.standby & offers.keys(), _ON_STANDBY)
    tiers = []
    if need.current and (history.tries or history.busy_since) and need.current[0] in allowed:
        tiers.append(_offered(catalog, *need.current))
    if history.sent_to in allowed and (history.sent_to, need.capability) not in history.left:
        tiers.append([offers[history.sent_to]])
        return Candidates(tiers, lost, route, index)
    asks_again = route and route.fallback_on_refusal
    if (history.declined and not asks_again) or (history.refused and asks_again is False):
        return Candidates(tiers, lost, route, index)
    for agent_id, capability in history.left:
        for offer in _offered(catalog, agent_id, capability) if agent_id in allowed else ():
            tiers.append(_offered(catalog, agent_id, offer.capability.fallback))
    if route:
        # If the route has changed, and names no agent that failed this step, its targets have not been tried yet.
        is_new = not history.refused and allowed.isdisjoint(agent_id for agent_id, _ in history.left)
        if is_new or not history.failed_over:
            tiers.append([offers[agent_id] for agent_id, weight in route.targets.items() if weight])
        tiers += [[offers[agent_id]] for agent_id in route.fallback]
    elif not history.refused:
        tiers.append([offer for agent_id, offer in offers.items() if agent_id in allowed])
    return Candidates(tiers, lost, route, index)


def _offered(catalog: Catalog, agent_id: str, capability: str | None) -> list[Offer]:
    offer = catalog.offers.get(capability or "", {}).get(agent_id)
    return [offer] if offer else []


def _why_no_candidate(need: Need, found: Candidates, objections: list[str]) -> ReachError:
    if need.history.left:
        return ReachError(need.history.failure.code, need.history.failure.message)
    if back := next((agent for agent in need.callers if found.lost.get(agent) == _IS_A_CALLER), None):
        return ReachError("call_cycle", f"a call back into a waiting agent: {' → '.join([*need.callers, back])}")
    if objections:
        return ReachError("invalid_params", "; ".join(objections[:3]))
    if found.lost and set(found.lost.values()) == {_ON_STANDBY}:
        return ReachError(
            "capability_not_found", f"every agent for {need.capability} is on standby; add a route to one"
        )
    return ReachError(
        "capability_not_found", f"no route for {need.capability} matches, and its agents serve only under one"
    )
