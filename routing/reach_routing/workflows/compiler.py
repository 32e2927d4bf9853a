"""From a written workflow to a plan. Whatever can be wrong with a graph is found here, before anything runs."""

from graphlib import CycleError, TopologicalSorter

from reach_routing.common.errors import Absent, Mistake, Path, ReachError, suggest
from reach_routing.common.expressions import expression
from reach_routing.common.limits import Limits
from reach_routing.model.catalog import Catalog
from reach_routing.model.plans import Node, Plan
from reach_routing.model.workflows import StepSpec, Workflow

_DEEPEST = 16


class UnknownCapability(Absent):
    """A step asks for what no agent offers."""

    code = "capability_not_found"


class CostlyExpression(Mistake):
    """Merely compiling it passes the budget."""

    code = "too_large"


def compile_workflow(workflow: Workflow, catalog: Catalog, limits: Limits, name: str | None = None) -> Plan:
    """Raises a `Mistake` whose path starts inside the workflow."""
    return Plan(steps=_Compiler(catalog, limits).nodes(workflow, (name,) if name else ()))


def check_rules(workflow: Workflow, catalog: Catalog) -> None:
    """For a workflow as it is written. Once stored it may outlive a rule's agent, and that rule is passed over."""
    for place, spec in enumerate(workflow.chain or workflow.steps):
        for index, rule in enumerate(spec.on_fail):
            capability, agent_id = catalog.exactly(spec.capability or ""), rule.fallback_agent
            if agent_id and agent_id not in (providers := catalog.offers[capability]):
                cause = f"in step {spec.id}, no agent {agent_id} offers {capability}{suggest(agent_id, providers)}"
                raise Absent((workflow.form, place, "on_fail", index, "fallback_agent"), cause)


class _Compiler:
    def __init__(self, catalog: Catalog, limits: Limits) -> None:
        self.catalog, self.limits, self.count = catalog, limits, 0

    def nodes(self, workflow: Workflow, enclosing: tuple[str, ...]) -> dict[str, Node]:
        form, written = workflow.form, workflow.chain or workflow.steps
        self.count += len(written)
        self.limits.check("max_steps", self.count, "the workflow")
        try:
            _check_ids(written)
            specs = _link(written) if workflow.chain else written
            ancestors = _ancestors(specs)
        except Mistake as mistake:
            raise mistake.under(form) from None
        dependents: dict[str, list[str]] = {spec.id: [] for spec in specs}
        for spec in specs:
            for name in dict.fromkeys(spec.depends_on):
                dependents[name].append(spec.id)
        nodes = {}
        for index, spec in enumerate(specs):
            try:
                _check_expressions(spec, ancestors)
                if spec.repeat and spec.repeat.max > self.limits.max_items:
                    raise Mistake(("repeat", "max"), f"max is at most {self.limits.max_items:,} (REACH_MAX_ITEMS)")
                nodes[spec.id] = Node(
                    spec=self._resolved(spec),
                    dependents=dependents[spec.id],
                    steps=self._nested(spec.workflow, enclosing) if spec.workflow else {},
                    hop=bool(workflow.chain and spec.depends_on),
                )
            except Mistake as mistake:
                raise type(mistake)((form, index, *mistake.path), f"in step {spec.id}, {mistake.cause}") from None
        return nodes

    def _resolved(self, spec: StepSpec) -> StepSpec:
        changes: dict[str, object] = {"depends_on": list(dict.fromkeys(spec.depends_on))}
        if spec.capability is not None:
            try:
                changes["capability"] = self.catalog.exactly(spec.capability)
            except ReachError as error:
                raise UnknownCapability(("capability",), error.message) from None
        return spec.model_copy(update=changes)

    def _nested(self, name: str, enclosing: tuple[str, ...]) -> dict[str, Node]:
        workflows = self.catalog.fleet.workflows
        if name not in workflows:
            raise Mistake(("workflow",), f"there is no workflow {name}{suggest(name, workflows)}")
        if name in enclosing:
            raise Mistake(("workflow",), f"{name} includes itself, a cycle: {' → '.join([*enclosing, name])}")
        if len(enclosing) >= _DEEPEST:
            raise Mistake(("workflow",), f"workflows nest more than {_DEEPEST} deep")
        try:
            return self.nodes(workflows[name], (*enclosing, name))
        except Mistake as mistake:
            raise type(mistake)(("workflow",), f"workflow {name}: {mistake.cause}") from None


def _check_ids(specs: list[StepSpec]) -> None:
    seen = set()
    for index, spec in enumerate(specs):
        if spec.id in seen:
            raise Mistake((index, "id"), f"duplicate step {spec.id}")
        seen.add(spec.id)


def _link(hops: list[StepSpec]) -> list[StepSpec]:
    """Turn a chain's `on_success` into `depends_on`."""
    places = {hop.id.casefold(): index for index, hop in enumerate(hops)}
    for index, hop in enumerate(hops):
        if hop.depends_on:
            raise Mistake((index, "depends_on"), f"hop {hop.id} is in a chain, where on_success gives the order")
        if places[hop.id.casefold()] != index:
            raise Mistake((index, "id"), f"duplicate step {hop.id}: a chain's ids ignore letter case")
    before: dict[int, list[str]] = {0: []}
    index = 0
    while (target := (hops[index].on_success or "").casefold()) != "complete" or target in places:
        if target and target not in places:
            hint = suggest(target, [*(hop.id for hop in hops), "COMPLETE"])
            raise Mistake(
                (index, "on_success"), f"hop {hops[index].id} leads to unknown step {hops[index].on_success}{hint}"
            )
        following = places[target] if target else index + 1
        if following == len(hops):
            break
        if following in before:
            raise Mistake((index, "on_success"), f"a cycle: hop {hops[index].id} leads back to {hops[following].id}")
        before[following], index = [hops[index].id], following
    for index, hop in enumerate(hops):
        if index not in before:
            raise Mistake((index, "id"), f"no on_success leads to hop {hop.id}")
    return [hop.model_copy(update={"depends_on": before[index], "on_success": None}) for index, hop in enumerate(hops)]


class _Ancestors:
    """Which steps each step depends on, however indirectly; one bit per step."""

    def __init__(self, places: dict[str, int]) -> None:
        self.places, self.masks = places, dict.fromkeys(places, 0)

    def add(self, step: str, dependency: str) -> None:
        self.masks[step] |= self.masks[dependency] | 1 << self.places[dependency]

    def has(self, step: str, other: str) -> bool:
        return bool(self.masks[step] >> self.places[other] & 1)


def _ancestors(specs: list[StepSpec]) -> _Ancestors:
    places = {spec.id: index for index, spec in enumerate(specs)}
    for index, spec in enumerate(specs):
        if spec.on_success:
            raise Mistake((index, "on_success"), f"step {spec.id} is not in a chain; order it with depends_on")
        for name in spec.depends_on:
            if name not in places:
                raise Mistake(
                    (index, "depends_on"), f"step {spec.id} depends on unknown step {name}{suggest(name, places)}"
                )
    try:
        order = list(TopologicalSorter({spec.id: spec.depends_on for spec in specs}).static_order())
    except CycleError as error:
        cycle = error.args[1]
        raise Mistake((places[cycle[0]], "depends_on"), f"a cycle: {' → '.join(cycle)}") from None
    ancestors = _Ancestors(places)
    for name in order:
        for dependency in specs[places[name]].depends_on:
            ancestors.add(name, dependency)
    return ancestors


def _check_expressions(spec: StepSpec, ancestors: _Ancestors) -> None:
    shared = {"params", "metadata", "steps"}
    per_call = shared | {"item"} if spec.for_each else shared
    if spec.repeat:
        per_call = per_call | {"previous", "round"}
    written: list[tuple[Path, str | None, set[str]]] = [
        (("when",), spec.when, shared),
        (("for_each",), spec.for_each, shared),
        (("require",), spec.require, per_call | {"result"}),
        (("repeat", "until"), spec.repeat.until if spec.repeat else None, per_call | {"result"}),
        *((("inputs", name), text, per_call) for name, text in (spec.inputs or {}).items()),
    ]
    for place, text, variables in written:
        if text is None:
            continue
        for path in check_expression(place, text, variables):
            if path[0] != "steps":
                continue
            if len(path) < 2:
                raise Mistake(place, f"`{text}` should name the step that it reads, as steps.ID")
            if (name := str(path[1])) not in ancestors.places:
                hint = suggest(name, (each if each.isidentifier() else f'steps["{each}"]' for each in ancestors.places))
                raise Mistake(place, f"`{text}` reads unknown step {name}{hint}")
            if not ancestors.has(spec.id, name):
                raise Mistake(place, f"`{text}` reads step {name}, which is not in its depends_on")


def check_expression(place: Path, text: str, variables: set[str]) -> list[Path]:
    """Refuse an expression that does not parse or reads a variable that it lacks. Gives the paths that it reads."""
    try:
        parsed = expression(text)
    except ValueError as error:
        raise Mistake(place, str(error)) from None
    except ReachError as error:
        if error.code != CostlyExpression.code:
            raise
        raise CostlyExpression(place, error.message) from None
    if "steps" in parsed.loop_variables:
        raise Mistake(place, f"`{text}` should call its loop variable something other than steps")
    for path in parsed.paths:
        if path[0] not in variables | parsed.loop_variables:
            raise Mistake(place, f"`{text}` reads {path[0]}; here there is only {', '.join(sorted(variables))}")
    return parsed.paths
