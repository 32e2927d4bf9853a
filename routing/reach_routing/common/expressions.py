"""CEL expressions over a task's values.

The CEL runtime cuts text at NUL, has no integers past 64 bits, and copies all that it is given. So a plain
path such as `steps.a.b` never enters it, and any other expression is given only the parts that it names.
Its `map` and `filter` take time and memory by the square of a list's length (400 MB for 5,000), so they get a long
list piece by piece, or not at all. `expression_cost.py` decides in which process an expression is compiled and run.
"""

import re
from collections.abc import Callable
from functools import cache, cached_property, lru_cache, partial
from typing import Any

from cel_expr_python import cel

from reach_routing.common import arithmetic
from reach_routing.common.errors import Path, ReachError, spell
from reach_routing.common.expression_cost import (
    BUDGET_BYTES,
    VARIABLES,
    Cost,
    OverBudget,
    is_cheap_to_compile,
    isolation,
    measure,
)
from reach_routing.common.payload import dumps

Lookup = Callable[[Path], Any]
"""Gives a variable: `("params",)`, `("item",)` and so on, or `("steps", ID)`."""

_STRING = r"""(?:"{3}.*?"{3}|'{3}.*?'{3}|\b[rR]"[^"]*"|\b[rR]'[^']*'|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
_PART = r"""\s*\.\s*([A-Za-z_]\w*)\b(?!\s*\()|\s*\[\s*(?:"([^"\\]*)"|'([^'\\]*)'|(\d+))\s*\]"""
_TOKEN = re.compile(rf"{_STRING}|//[^\n]*|(?<![\w.])(?P<root>{'|'.join(VARIABLES)})\b(?P<parts>(?:{_PART})*)", re.S)
_SLASH = re.compile(rf"{_STRING}|//[^\n]*|(?P<divides>/)", re.S)
_LOOP_VARIABLE = re.compile(r"\.\s*(?:all|exists|exists_one|map|filter)\s*\(\s*(\w+)\s*,")
_PIECE, _LONGEST_BUILT = 100, 2000
#: CEL parses nothing longer.
_MOST_CHARACTERS = 100_000
#: An expression that reads more steps than this has their results counted as they are read.
_FEW_STEPS = 8
_OUT_OF_MEMORY = re.compile(r"MemoryError|bad_alloc|Could not allocate")
_TOO_MANY_TURNS = "its loops take 10,000 turns or more; pass the list by a plain path, and let an agent go through it"
_ODD_STEP = re.compile(r"\bsteps\.(?![A-Za-z_][A-Za-z0-9_]*(?![\w-]))([\w-]+)")


class MissingField(ReachError):
    """The expression read a field that is not there."""


@cache
def _environments() -> tuple[cel.Env, cel.Env]:
    """Two CEL environments: one to type-check an expression in, and one to run it in."""
    variables = dict.fromkeys(VARIABLES, cel.Type.DYN)
    return cel.NewEnv(variables=variables), arithmetic.environment(variables)


def warm_up() -> None:
    _environments()


def expression(text: str) -> "Expression":
    """The compiled form of `text`. Raises ValueError if it does not parse, and `too_large` past the budget."""
    return _short_expression(text) if len(text) <= 2000 else _long_expression(text)


def values(texts: dict[str, str], lookup: Lookup) -> dict[str, Any]:
    """Evaluates several expressions under one memory limit. A plain path copies nothing, so it does not count."""
    found, room, built = {}, BUDGET_BYTES // 4, None
    for name, text in texts.items():
        if not (each := expression(text)).is_path and (room := room - measure(built, room)[0]) < 0:
            raise _too_large(text, f"follows others that gave over {BUDGET_BYTES // 4 >> 20} MB")
        found[name] = each.value(lookup)
        built = built if each.is_path else found[name]
    return found


def _checked(text: str) -> "Expression":
    if len(text) > _MOST_CHARACTERS:
        raise _too_large(text, f"is over {_MOST_CHARACTERS:,} characters long")
    if is_cheap_to_compile(text):
        _check(text)
    else:
        _isolated(_check, text)
    return Expression(text)


_short_expression, _long_expression = lru_cache(maxsize=4096)(_checked), lru_cache(maxsize=64)(_checked)


def _check(text: str) -> None:
    try:
        _check_types(text)
        _program(text)
    except RuntimeError as error:
        cause = re.sub(r"^.*?<input>:-?\d+:-?\d+: | \(in container ''\)", "", str(error).splitlines()[0])
        raise ValueError(f"`{text[:200]}` does not parse: {cause[:300]}{_advice(text)}") from None


def _check_types(text: str) -> None:
    try:
        _environments()[0].compile(text)
    except RuntimeError as error:
        complaints = [line for line in str(error).splitlines() if not line.startswith(" | ")]
        if complaint := next((each for each in complaints if not arithmetic.only_mixes_numbers(each)), None):
            raise RuntimeError(complaint) from None


def _program(text: str) -> cel.Expression:
    divided = _SLASH.sub(lambda found: arithmetic.DIVIDED_BY if found["divides"] else found[0], text)
    return _environments()[1].compile(divided, disable_check=True)


def _isolated(function: Callable[..., Any], text: str, *args: Any) -> Any:
    try:
        return isolation.run(function, text, *args)
    except OverBudget as over:
        raise _too_large(text, str(over)) from None


def _too_large(text: str, cause: str) -> ReachError:
    advice = "pass the values by plain paths, and let an agent do this work"
    return ReachError("too_large", f"`{text[:200]}` {cause}, which is past an expression's budget; {advice}")


def _compute(text: str, data: dict[str, Any], whole: set[Path]) -> Any:
    """Evaluates an expression in the child process."""
    try:
        return Expression(text).compute(data, whole)
    except ReachError as error:
        if _OUT_OF_MEMORY.search(error.message.rpartition("` failed: ")[2]):  # CEL made an error value of it
            raise MemoryError from None
        raise


class Expression:
    """Made by `expression`, which checks the text first."""

    def __init__(self, text: str) -> None:
        matches = [match for match in _TOKEN.finditer(text) if match["root"]]
        self.text = text
        self.paths = [_path(match) for match in matches]
        self.loop_variables = set(_LOOP_VARIABLE.findall(text))
        self.is_path = len(matches) == 1 and matches[0][0] == text.strip()
        self._builds_lists = bool(re.search(r"\.\s*(map|filter)\s*\(", text))
        self._is_list_pipeline = (
            self._builds_lists and bool(matches) and _is_list_pipeline(text, matches[0], self.paths)
        )
        self._cost = Cost(text, [match.start() for match in matches])
        self._steps = {path[:2] for path in self.paths if path[0] == "steps"}

    @cached_property
    def _compiled(self) -> cel.Expression:
        return _program(self.text)

    def value(self, lookup: Lookup) -> Any:
        if self.is_path:
            found, value = _follow(self.paths[0], lookup)
            if found != self.paths[0]:
                raise self._missing(self.paths[0][: len(found) + 1])
            return value
        if len(self._steps) > _FEW_STEPS:
            self._read_steps(lookup)
        data, whole = self._data(lookup)
        given = partial(_variable, data)
        if self._cost.is_low(_follow(path, given, into_lists=False)[1] for path in self.paths):
            return self.compute(data, whole)
        return _isolated(_compute, self.text, data, whole)

    def _read_steps(self, lookup: Lookup) -> None:
        size = 0
        for step in self._steps:
            if (size := size + len(dumps(lookup(step)))) > BUDGET_BYTES // 4:
                raise _too_large(self.text, f"reads over {BUDGET_BYTES // 4 >> 20} MB of results")

    def compute(self, data: dict[str, Any], whole: set[Path]) -> Any:
        """Evaluates the expression in this process, with no budget."""
        lookup = partial(_variable, data)
        for path in whole:
            if _beyond_cel(_follow(path, lookup)[1]):
                raise self._failure(
                    f"{spell(path)} holds a NUL or an integer past 64 bits; only a plain path can carry it"
                )
        if self._is_list_pipeline:
            *above, name = self.paths[0]
            holder = _variable(data, tuple(above))
            if isinstance(holder, dict) and isinstance(items := holder.get(name), list):
                pieces = []
                for first in range(0, len(items), _PIECE):
                    holder[name] = items[first : first + _PIECE]
                    pieces += self._evaluate(data, lookup)
                return pieces
        return self._evaluate(data, lookup)

    def _evaluate(self, data: dict[str, Any], lookup: Lookup) -> Any:
        if self._builds_lists and _longest_list(data) > _LONGEST_BUILT:
            raise self._failure(
                f"map and filter take a list of over {_LONGEST_BUILT:,} only as the whole expression, LIST.filter(…)"
            )
        try:
            answer = self._compiled.eval(data=data)
            if answer.type() != cel.Type.ERROR:
                return answer.plain_value()
        except (RuntimeError, ValueError, TypeError, OverflowError) as error:
            raise self._failure(_TOO_MANY_TURNS if "Iteration budget" in str(error) else str(error)) from None
        cause = str(answer.plain_value())
        for path in self.paths:
            found, value = _follow(path, lookup)
            if found != path and (value is None or "key not found" in cause.lower()):
                raise self._missing(path[: len(found) + 1])
        raise self._failure(arithmetic.explained(cause.partition(": ")[2] or cause))

    def holds(self, lookup: Lookup) -> bool:
        value = self.value(lookup)
        if not isinstance(value, bool):
            raise self._failure("it gives neither true nor false")
        return value

    def _data(self, lookup: Lookup) -> tuple[dict[str, Any], set[Path]]:
        """The variables, cut down to the paths that the expression reads; and which of those paths are complete."""
        data: dict[Any, Any] = {}
        whole: set[Path] = set()
        for path in sorted(self.paths, key=len):
            found, value = _follow(path, lookup, into_lists=False)
            if any(found[:size] in whole for size in range(1, len(found) + 1)):
                continue
            holder = data
            for part in found[:-1]:
                holder = holder.setdefault(part, {})
            if found != path and isinstance(value, dict):
                holder.setdefault(found[-1], {})
            else:
                holder[found[-1]] = value
                whole.add(found)
        return data, whole

    def _failure(self, cause: str) -> ReachError:
        return ReachError("expression_failed", f"`{self.text[:200]}` failed: {cause[:300]}")

    def _missing(self, path: Path) -> MissingField:
        return MissingField(*self._failure(f"there is no {spell(path)}").args)


def _is_list_pipeline(text: str, first: re.Match[str], paths: list[Path]) -> bool:
    """Whether it is just `PATH.filter(…).map(…)`, and reads that list nowhere else."""
    rest, nested = re.sub(_STRING, "", text[first.end() :], flags=re.S), 1
    while nested:
        rest, nested = re.subn(r"\([^()]*\)", "", rest)
    rereads = any(path[: len(paths[0])] == paths[0][: len(path)] for path in paths[1:])
    return not text[: first.start()].strip() and not rereads and bool(re.fullmatch(r"(\s*\.\s*(map|filter))+\s*", rest))


def _longest_list(value: object) -> int:
    if isinstance(value, list):
        return max([len(value), *map(_longest_list, value)])
    return max(map(_longest_list, value.values()), default=0) if isinstance(value, dict) else 0


def _advice(text: str) -> str:
    if odd := _ODD_STEP.search(text):
        return f'; write steps["{odd[1]}"]'
    if re.search(r"\s(and|or)\s|\bnot\s", text):
        return "; write &&, || and ! for and, or and not"
    if not any(name in text for name in VARIABLES):
        return "; text needs quotes inside an expression, and a step's literal values go under params"
    return ""


def _path(match: re.Match[str]) -> Path:
    parts = re.findall(_PART, match["parts"])
    return (match["root"], *(int(index) if index else "".join(names) for *names, index in parts))


def _variable(data: dict[str, Any], path: Path) -> Any:
    value: Any = data
    for part in path:
        value = value.get(part) if isinstance(value, dict) else None
    return value


def _follow(path: Path, lookup: Lookup, *, into_lists: bool = True) -> tuple[Path, Any]:
    """The longest start of `path` that exists, and the value there."""
    size = 2 if path[0] == "steps" else 1
    value = lookup(path[:size])
    for part in path[size:]:
        in_list = into_lists and isinstance(value, list) and isinstance(part, int) and part < len(value)
        if not (in_list or (isinstance(value, dict) and part in value)):
            break
        value, size = value[part], size + 1
    return path[:size], value


def _beyond_cel(value: object) -> bool:
    if isinstance(value, dict):
        return any(map(_beyond_cel, [*value, *value.values()]))
    if isinstance(value, list):
        return any(map(_beyond_cel, value))
    return "\0" in value if isinstance(value, str) else isinstance(value, int) and not -(2**63) <= value < 2**64
