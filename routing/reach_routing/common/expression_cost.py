"""Which expressions are surely cheap, and where the others run.

CEL cannot be interrupted and has no memory limit. So an expression runs in this process only if an upper bound on its
cost, from its text and the size of what it reads, is low. Any other goes to `isolation.run`, which enforces the budget.
The bound may be far too high, which costs a round trip to another process. It must never be too low.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any

BUDGET_S, BUDGET_BYTES = 1, 256 * 1024 * 1024
VARIABLES = ("params", "metadata", "item", "steps", "result", "previous", "round")

#: Costs are bytes copied or compared. A value counts as `_VALUE` besides its text, a character of source as `_SOURCE`.
_CHEAP, _VALUE, _SOURCE = 8_000_000, 64, 16
#: Searching one text for another can take the product of their lengths.
_CHEAP_TO_SEARCH = 64_000
#: The type checker's work can multiply with each loop.
_MOST_CHARACTERS, _MOST_LOOPS = 500, 2
_LOOP = re.compile(r"\b(?:all|exists|exists_one|existsOne|map|filter)\s*\((?:\s*(\w+)\s*,)?")
_COMMENT = re.compile(r"//.*[\r\n]")
_REGEX_OR_PROTOBUF = re.compile(r"\bmatches\s*\(|\bprotobuf\s*\.")
_SEARCH_FOR_A_VALUE = re.compile(r"""\bcontains\s*\((?!\s*(?:'[^'\\]*'|"[^"\\]*")\s*\))""")
_COPY = re.compile(r"\+|\b(?:string|bytes)\s*\(")
#: A variable's name, unless it is a field of something else.
_VARIABLE = re.compile(rf"(?:(?<!\w\.)|(?<=in\.))\b(?:{'|'.join(VARIABLES)})\b")


class OverBudget(Exception):
    """Its argument says what the expression did, as in "takes over 1 s"."""


class Isolation:
    """A hook. This package starts no process, so `reach_tasks` replaces `run` with one that enforces the budget."""

    def __init__(self) -> None:
        self.run: Callable[..., Any] = lambda function, *args: function(*args)


isolation = Isolation()


def is_cheap_to_compile(text: str) -> bool:
    # A comment could come between a function's name and its bracket, and hide it.
    return len(text) <= _MOST_CHARACTERS and len(_LOOP.findall(text)) <= _MOST_LOOPS and not _COMMENT.search(text)


class Cost:
    """What an expression's text says of its cost. `starts` has the offset of each path that it reads."""

    def __init__(self, text: str, starts: list[int]) -> None:
        loops = list(_LOOP.finditer(text))
        self.has_bound = (
            is_cheap_to_compile(text)
            and all(loop[1] for loop in loops)
            and not _REGEX_OR_PROTOBUF.search(text)
            and {found.start() for found in _VARIABLE.finditer(text)} <= set(starts)
        )
        if not self.has_bound:
            return
        self.most = _CHEAP_TO_SEARCH if _SEARCH_FOR_A_VALUE.search(text) else _CHEAP
        self.source, self.longest_literal = len(text) * _SOURCE, text.count(",") + 1
        self.loops, self.nests = len(loops), len(loops) == 2 and _may_nest(text[loops[0].end() : loops[1].start()])
        self.read_each_turn = [bool(loops) and start > loops[0].start() for start in starts]
        # Each + can add a list's length, and each mention of a loop's variable can repeat its element.
        self.lengthens = (text.count("+") + 1) ** len(loops)
        self.copies = len(_COPY.findall(text)) + 1
        for loop in loops:
            self.copies *= len(re.findall(rf"\b{loop[1]}\b", text))

    def is_low(self, values: Iterable[object]) -> bool:
        """Whether the expression is surely cheap, given the value of each path that it reads."""
        if not self.has_bound:
            return False
        once, each_turn, longest = 0, self.source, self.longest_literal
        for value, repeats in zip(values, self.read_each_turn, strict=True):
            size, length = measure(value, self.most - once - each_turn)
            once, each_turn = (once, each_turn + size) if repeats else (once + size, each_turn)
            longest = max(longest, length)
        turns = longest * self.lengthens if self.loops else 1
        # map and filter copy the list so far at each turn.
        cost = once + turns * (each_turn + turns * _SOURCE)
        return cost * self.copies * (turns if self.nests else 1) <= self.most


def _may_nest(between: str) -> bool:
    """Whether a loop may still be open after this much of its body."""
    if re.search(r"""\\|'''|\"\"\"""", between):
        return True
    depth = 1
    for token in re.findall(r"""'[^']*'|"[^"]*"|[()]""", between):
        depth += (token == "(") - (token == ")")
        if not depth:
            return False
    return True


def measure(value: object, room: int) -> tuple[int, int]:
    """A value's size, and the length of its longest list or map. It stops counting once the size is past `room`."""
    size, longest, pending = _VALUE, 0, [value]
    while pending and size <= room:
        each = pending.pop()
        if isinstance(each, str):
            size += len(each) if each.isascii() else 4 * len(each)
        elif isinstance(each, list | tuple | dict):
            size, longest = size + _VALUE * len(each), max(longest, len(each))
            pending += each
            if isinstance(each, dict):
                pending += each.values()
    return size, longest
