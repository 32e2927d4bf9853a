"""The capabilities and workflows that a caller may call: an MCP client's tools, an A2A card's skills."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from reach_routing.common.errors import ReachError, suggest
from reach_routing.common.payload import Object
from reach_routing.fleet.access import Caller
from reach_routing.model.catalog import Catalog
from reach_routing.model.plans import Node
from reach_routing.workflows.submissions import Submission
from reach_tasks.ledger import Ledger
from reach_tasks.settings import settings

_PARAM = re.compile(r"""(?<![\w.])params(?:\.(\w+)\b(?!\()|\[['"](.+?)['"]\])""")


@dataclass(frozen=True)
class Skill:
    kind: Literal["capability", "workflow"]
    name: str
    description: str
    input_schema: Object
    #: The capabilities that it takes.
    calls: frozenset[str]
    output_schema: Object | None = None
    examples: tuple[str, ...] = ()


class Menu:
    """One caller's view of the fleet."""

    def __init__(self, ledger: Ledger, caller: Caller) -> None:
        self.caller, self.catalog = ledger.fleet.with_rights(caller), ledger.fleet.fresh()
        self._all = _by_tool_name(self.catalog)

    def skills(self) -> dict[str, Skill]:
        """By tool name, in its order."""
        return {tool: skill for tool, skill in self._all.items() if self._allows(skill)}

    def find(self, name: str) -> Skill:
        """By its tool name, its own name or an alias. Nothing stands in for an unknown one."""
        own = (_tool_name("capability", self.catalog.canonical(name)), _tool_name("workflow", name))
        for tool in (name, *own):
            if (skill := self._all.get(tool)) and self._allows(skill):
                return skill
        self.caller.check_calls([name[:200]])
        raise ReachError("capability_not_found", f"there is no tool {name[:200]!r}{suggest(name, self.skills())}")

    def _allows(self, skill: Skill) -> bool:
        return all(map(self.caller.may, skill.calls))


def _tool_name(kind: str, name: str, *, taken: bool = False) -> str:
    """Models' APIs refuse a whole request over one name that is long or not ASCII, so those get a stand-in."""
    if name.isascii() and len(name) <= 64 and not taken:
        return name
    readable = re.sub(r"[^A-Za-z0-9_.-]", "", name).strip(".-")[:50] or kind
    return f"{readable}-{hashlib.sha256(f'{kind} {name}'.encode(errors='replace')).hexdigest()[:10]}"


@lru_cache(maxsize=1)
def _by_tool_name(catalog: Catalog) -> dict[str, Skill]:
    skills = {_tool_name("capability", name): _capability(catalog, name) for name in catalog.offers}
    for name in catalog.fleet.workflows:
        with suppress(ReachError):  # it needs a capability that no agent offers just now
            skills[_tool_name("workflow", name, taken=name in skills)] = _workflow(catalog, name)
    return dict(sorted(skills.items()))


def _capability(catalog: Catalog, name: str) -> Skill:
    offers = sorted(catalog.offers[name].values(), key=lambda offer: -offer.card.priority)
    takes = next((offer.input_schema.json for offer in offers if offer.input_schema), {})
    # A client refuses a result that breaks the schema, so one is promised only if whoever answers keeps to it.
    gives, *others = (
        offer.output_schema.json if offer.output_schema and not offer.capability.fallback else {} for offer in offers
    )
    return Skill(
        "capability",
        name,
        next((offer.capability.description for offer in offers if offer.capability.description), ""),
        takes | {"type": "object"},
        frozenset([name]),
        gives if gives.get("type") == "object" and all(each == gives for each in others) else None,
        tuple(dict.fromkeys(example for offer in offers for example in offer.capability.examples)),
    )


def _workflow(catalog: Catalog, name: str) -> Skill:
    plan = Submission(workflow=name).plan(catalog, settings())
    schema: Object = {"type": "object", "properties": {}}
    for part in _params_read(catalog, plan.steps):
        for field, shape in part.get("properties", {}).items():
            schema["properties"][field] = schema["properties"].get(field) or shape
        if required := part.get("required"):
            schema["required"] = sorted({*schema.get("required", ()), *required})
        for shared in part.keys() & {"$defs", "definitions"}:
            schema[shared] = part[shared] | schema.get(shared, {})
    description = catalog.fleet.workflows[name].description or f"Runs {', '.join(sorted(plan.capabilities))}."
    return Skill("workflow", name, description, schema, frozenset(plan.capabilities))


def _params_read(catalog: Catalog, steps: dict[str, Node], *, surely: bool = True) -> Iterator[Object]:
    """A workflow declares no schema. These are the parts of one: what its steps inherit, and its expressions name."""
    for node in steps.values():
        spec = node.spec
        needed = surely and not (spec.depends_on or spec.when or spec.optional or spec.for_each or spec.approval)
        if spec.inherits and spec.capability:
            schema = _capability(catalog, spec.capability).input_schema
            yield schema if needed else schema | {"required": []}
        elif spec.inherits:
            yield from _params_read(catalog, node.steps, surely=needed)
        until = spec.repeat and spec.repeat.until
        for expression in (until, spec.when, spec.for_each, spec.require, *(spec.inputs or {}).values()):
            yield {"properties": {dotted or quoted: {} for dotted, quoted in _PARAM.findall(expression or "")}}
