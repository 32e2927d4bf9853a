"""A YAML or JSON file as plain data, with the line of every value.

Values mean what their writer meant: only what JSON would call a number is one, so `NO`, `007` and a date stay text.
"""

import json
import math
import re
from itertools import chain
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError

from reach_routing.common.errors import BadFile, Mistake, Path, ReachError
from reach_routing.common.fields import Written
from reach_routing.common.limits import Limits

WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
NUMBER = re.compile(
    r"[-+]?(?:(?P<whole>0|[1-9][0-9]{0,999})|(?:0|[1-9][0-9]*)?\.[0-9]+)(?P<exponent>[eE][-+]?[0-9]{1,3})?"
)
_PASTED = {
    rb"^\s*```": "a Markdown fence, which is no part of the file",
    rb"^\s*(//|/\*)": "a comment that YAML and JSON lack; start one with #",
    rb"(^[\s-]*|:)\xc2\xa0": "a no-break space where a plain one belongs",
    rb"\bcron:\s*[*@]": "a cron line that needs quotes around it",
}
_SYNONYMS = {"capability": "intent", "name": "display_name", "input_schema": "params"}


class _Int(Written, int):
    pass


class _Float(Written, float):
    pass


class Source:
    def __init__(self, name: str, content: bytes, limits: Limits) -> None:
        self.name, self._content, self._limits = name, content, limits
        self._lines: dict[Path, int] = {}
        self._measured: dict[int, tuple[int, int]] = {}
        if len(content) > limits.max_fleet_bytes:
            raise self._too_large("max_fleet_bytes")
        try:
            documents = [
                node for node in YAML(typ="safe", pure=True).compose_all(_as_yaml_reads(content)) if node.value != ""
            ]
        except ReaderError as error:
            line = content.count(b"\n", 0, error.position) + 1
            raise self._at(line, f"not readable as text ({error.reason}); save the file as UTF-8") from None
        except MarkedYAMLError as error:
            began = f"{error.context} that starts on line {error.context_mark.line + 1}, " if error.context_mark else ""
            tabs = "; indent with spaces, not tabs" if "\\t" in error.problem else ""
            raise self._at(error.problem_mark.line + 1, f"{began}{error.problem}", tabs) from None
        except RecursionError:
            raise self._too_large("max_depth") from None
        if not documents:
            raise self._at(1, "the file is empty")
        if len(documents) > 1:
            raise self._at(documents[1].start_mark.line + 1, "a second document starts here; the file should hold one")
        self._measure(documents[0], 0)
        self.data = self._read(documents[0], (), documents[0])

    def blame(self, mistake: Mistake) -> ReachError:
        path: Path = ()
        for part in mistake.path:
            if found := [p for p in (part, _SYNONYMS.get(str(part))) if p is not None and (*path, p) in self._lines]:
                path = (*path, found[0])
            else:
                break
        error = self._at(self._lines[path], str(mistake))
        # A conflict is a refusal by the fleet, not a fault of the file.
        return ReachError(mistake.code, error.message) if mistake.code == "capability_conflict" else error

    def _measure(self, node: Node, depth: int) -> tuple[int, int]:
        """Its size and height with aliases expanded. Each node is visited once, so a bomb costs only its own text."""
        if depth > self._limits.max_depth:
            raise self._too_large("max_depth")
        if isinstance(node, ScalarNode):
            return len(node.value) + 1, 0
        if id(node) not in self._measured:
            members = chain.from_iterable(node.value) if isinstance(node, MappingNode) else node.value
            sizes, heights = zip((2, -1), *(self._measure(member, depth + 1) for member in members), strict=True)
            self._measured[id(node)] = sum(sizes), max(heights) + 1
        size, height = self._measured[id(node)]
        if size > self._limits.max_fleet_bytes:
            raise self._too_large("max_fleet_bytes")
        if depth + height > self._limits.max_depth:
            raise self._too_large("max_depth")
        return size, height

    def _read(self, node: Node, path: Path, marker: Node) -> Any:
        self._lines[path] = marker.start_mark.line + 1
        if not str(node.tag).startswith("tag:yaml.org,2002:") or "python" in str(node.tag):
            raise self._at(self._lines[path], f"unknown tag {node.tag}; put text that starts with ! in quotes")
        if isinstance(node, ScalarNode):
            return self._scalar(node)
        if isinstance(node, MappingNode):
            return self._mapping(node, path)
        return [self._read(member, (*path, index), member) for index, member in enumerate(node.value)]

    def _mapping(self, node: MappingNode, path: Path) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in sorted(node.value, key=lambda pair: pair[0].value != "<<" or bool(pair[0].style)):
            line = key.start_mark.line + 1
            if not isinstance(key, ScalarNode):
                raise self._at(line, "a key should be text; put a value that starts with { in quotes")
            if key.value == "<<" and not key.style:
                for other in (
                    value.value if isinstance(value.value, list) and not isinstance(value, MappingNode) else [value]
                ):
                    if not isinstance(other, MappingNode):
                        raise self._at(line, "<< should name another mapping")
                    merged = self._mapping(other, path) | merged
            elif (name := self._text(key)) in own:
                raise self._at(line, f"duplicate key {name}, first given on line {self._lines[*path, name]}")
            else:
                own[name] = self._read(value, (*path, name), key)
        return merged | own

    def _scalar(self, node: ScalarNode) -> object:
        text = self._text(node)
        if node.style or (str(node.tag).endswith(":str") and NUMBER.fullmatch(text)):
            return text
        if text.lower() in WORDS:
            return WORDS[text.lower()]
        if match := NUMBER.fullmatch(text):
            number = _Int(text) if match["whole"] and not match["exponent"] else _Float(text)
            number.text = text
            return text if number in (math.inf, -math.inf) else number  # such as the commit 12e4567
        return text

    def _text(self, node: ScalarNode) -> str:
        """JSON writes an emoji as two escapes, which YAML leaves as two halves."""
        try:
            return str(node.value.encode("utf-16", "surrogatepass").decode("utf-16"))
        except UnicodeDecodeError:
            raise self._at(node.start_mark.line + 1, "half of a surrogate pair is not text") from None

    def _too_large(self, limit: str) -> BadFile:
        return BadFile(*self._limits.refusal(limit, self.name).args)

    def _at(self, line: int, cause: str, advice: str = "") -> BadFile:
        """The error for a line. It checks the two lines before as well, since a bad paste often fails only later."""
        for number, text in list(enumerate(self._content.split(b"\n"), 1))[max(line - 3, 0) : line]:
            for pattern, what in _PASTED.items():
                if re.search(pattern, text):
                    advice = f"; line {number} has {what}"
        return BadFile("invalid_fleet", f"{self.name}, line {line}: {cause}{advice}")


def _as_yaml_reads(content: bytes) -> bytes:
    """JSON text may hold characters that YAML refuses or takes for line breaks, unless they are escaped."""
    try:
        json.loads(text := content.decode("utf-8-sig"))
    except ValueError:
        return content
    return re.sub(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", lambda odd: f"\\u{ord(odd[0]):04x}", text).encode()
