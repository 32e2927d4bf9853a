"""A Celery canvas as a workflow's steps. A signature is a dict, so this reads one that came as JSON too."""

from collections.abc import Iterable
from itertools import count
from typing import Any

from reach_routing.common.payload import Object

STEP = "reach.step"
_DEEPEST = 64
#: Celery sets these by itself, as when it freezes a signature.
_HARMLESS_OPTIONS = {"task_id", "reply_to", "root_id", "parent_id", "group_id", "group_index"}


def as_steps(given: object) -> object:
    """Anything but a signature, or a list of them, is left as it is. Raises ValueError for one that cannot be steps."""
    members = given if isinstance(given, list | tuple) else [given]
    if not members or not all(map(_is_signature, members)):
        return given
    reader = _Reader()
    reader.side_by_side(members, [], 0)
    return reader.written()


def _is_signature(given: object) -> bool:
    return isinstance(given, dict) and isinstance(given.get("task"), str) and isinstance(given.get("kwargs"), dict)


class _Reader:
    def __init__(self) -> None:
        #: Each step's fields, and the places in this list of those that it follows.
        self._steps: list[tuple[Object, list[int]]] = []

    def read(self, signature: Any, after: list[int], depth: int) -> list[int]:
        """Gives the steps that whatever comes next has to wait for."""
        if not _is_signature(signature):
            raise ValueError(f"a {type(signature).__name__} cannot be part of a workflow; use reach.step(…)")
        if depth > _DEEPEST:
            raise ValueError(f"the canvas nests more than {_DEEPEST} deep")
        name, parts = signature["task"], signature["kwargs"]
        if name not in (STEP, "celery.chain", "celery.group", "celery.chord"):
            raise ValueError(f"{name[:200]} cannot be part of a workflow; only reach.step, chain, group and chord can")
        _check_is_bare(signature)
        if name == STEP:
            self._steps.append((parts, after))
            return [len(self._steps) - 1]
        if name == "celery.group":
            return self.side_by_side(parts.get("tasks"), after, depth)
        if name == "celery.chord":
            after = self.side_by_side(parts.get("header"), after, depth)
            return after if parts.get("body") is None else self.read(parts["body"], after, depth + 1)
        for link in _members(parts.get("tasks")):
            after = self.read(link, after, depth + 1)
        return after

    def side_by_side(self, members: object, after: list[int], depth: int) -> list[int]:
        last = [place for member in _members(members) for place in self.read(member, after, depth + 1)]
        return list(dict.fromkeys(last)) or after

    def written(self) -> list[Object]:
        taken, ids = {str(fields["id"]) for fields, _ in self._steps if "id" in fields}, []
        numbers: dict[str, count[int]] = {}
        for fields, _ in self._steps:
            name = stem = _default_id(fields)
            while "id" not in fields and name in taken:
                name = f"{stem}_{next(numbers.setdefault(stem, count(2)))}"
            ids.append(fields.get("id", name))
            taken.add(str(ids[-1]))
        return [
            fields | {"id": step_id, "depends_on": [*(ids[place] for place in after), *_own_dependencies(fields)]}
            for step_id, (fields, after) in zip(ids, self._steps, strict=True)
        ]


def _members(given: object) -> Iterable[Any]:
    return given if isinstance(given, list | tuple) else [given]


def _check_is_bare(signature: Object) -> None:
    """Refuses a signature's args and options, which a workflow would silently ignore."""
    name, parts = signature["task"].removeprefix("celery."), signature["kwargs"]
    what = f"step {parts.get('id') or _default_id(parts)}" if name == STEP else f"a {name}"
    options = signature.get("options")
    if unknown := sorted(options.keys() - _HARMLESS_OPTIONS if isinstance(options, dict) else ()):
        advice = "give a task's options to submit_task, and use on_fail or optional for failures"
        raise ValueError(f"{what} has {', '.join(unknown)}, which cannot be part of a workflow; {advice}")
    if signature.get("args") or (name == "chord" and parts.get("kwargs")):
        raise ValueError(f"{what} has args, which cannot be part of a workflow; use params or inputs")


def _default_id(fields: Object) -> str:
    return str(fields.get("capability") or fields.get("workflow") or fields.get("wait_for") or "sleep").replace(
        ".", "_"
    )


def _own_dependencies(fields: Object) -> Iterable[Any]:
    return _members(fields.get("depends_on") or [])
