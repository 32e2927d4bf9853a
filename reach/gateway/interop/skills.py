"""The capabilities and workflows that a caller may call: an MCP client's tools, an A2A card's skills."""

import hashlib
import re
from collections import Counter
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
_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


@dataclass(frozen=True)
class Skill:
    kind: Literal["capability", "workflow"]
    name: str
    description: str
    input_schema: Object
    #: The capabilities that it calls.
    calls: frozenset[str]
    output_schema: Object | None = None
    examples: tuple[str, ...] = ()


class AllowedSkills:
    """The skills that one caller may call."""

    def __init__(self, ledger: Ledger, caller: Caller) -> None:
        self.caller, self.catalog = ledger.fleet.with_rights(caller), ledger.fleet.fresh()
        self._all = _by_tool_name(self.catalog)

    def skills(self) -> dict[str, Skill]:
        """The allowed skills, keyed and sorted by tool name."""
        return {tool: skill for tool, skill in self._all.items() if self._allows(skill)}

    def find(self, name: str) -> Skill:
        """By its tool name, its own name or an alias. An unknown name never goes to the default agent."""
        own = _by_own_name(self.catalog)
        meant = self._all.get(name), own.get(("capability", self.catalog.canonical(name))), own.get(("workflow", name))
        for skill in meant:
            if skill and self._allows(skill):
                return skill
        self.caller.check_calls([name[:200]])
        raise ReachError("capability_not_found", f"there is no tool {name[:200]!r}{suggest(name, self.skills())}")

    def _allows(self, skill: Skill) -> bool:
        return all(map(self.caller.may, skill.calls))


@lru_cache(maxsize=1)
def _by_own_name(catalog: Catalog) -> dict[tuple[str, str], Skill]:
    skills = [_capability(catalog, name) for name in catalog.offers if catalog.is_served(name)]
    for name in catalog.fleet.workflows:
        with suppress(ReachError):  # it needs a capability that no agent offers just now
            skills.append(_workflow(catalog, name))
    return {(skill.kind, skill.name): skill for skill in skills}


@lru_cache(maxsize=1)
def _by_tool_name(catalog: Catalog) -> dict[str, Skill]:
    """Models' APIs refuse a whole list over one name that does not fit `_TOOL_NAME`."""
    real_names = {*catalog.offers, *catalog.fleet.workflows}
    wanted = Counter(name.replace(".", "_") for name in real_names)

    def tool_name(skill: Skill) -> str:
        plain = skill.name.replace(".", "_")
        is_others_alias = plain in catalog.fleet.aliases and catalog.canonical(plain) != skill.name
        clashes = plain != skill.name and (wanted[plain] > 1 or is_others_alias)
        is_namesake = skill.kind == "workflow" and skill.name in catalog.offers
        if _TOOL_NAME.fullmatch(plain) and not (clashes or is_namesake):
            return plain
        readable = re.sub(r"[^A-Za-z0-9_-]", "", plain).strip("_-")[:50] or skill.kind
        digest = hashlib.sha256(f"{skill.kind} {skill.name}".encode(errors="replace")).hexdigest()
        return f"{readable}-{digest[:10]}"

    return dict(sorted({tool_name(skill): skill for skill in _by_own_name(catalog).values()}.items()))


def _capability(catalog: Catalog, name: str) -> Skill:
    offers = sorted(catalog.offers[name].values(), key=lambda offer: (offer.card.standby, -offer.card.priority))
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
