"""A file of labelled requests, for `reach eval`: JSON Lines, or a spreadsheet's CSV."""

import csv
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reach_routing.common.errors import BadFile, ReachError, suggest
from reach_routing.model.catalog import Catalog
from reach_tasks.settings import settings

_COLUMNS = {"request": ("request", "text"), "capability": ("capability", "intent", "label", "tag")}
_SEPARATORS = ",;\t|"
_NOT_UTF8 = "not UTF-8; save the file as UTF-8"

Rows = Iterator[tuple[int, dict[str, Any]]]


def labelled(path: Path, catalog: Catalog) -> list[tuple[str, str | None]]:
    """Each request, with the capability that should get it or None."""
    try:
        content = path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise BadFile("invalid_file", f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise _at(path, error.object.count(b"\n", 0, error.start) + 1, _NOT_UTF8) from None
    if "\0" in content[:2]:  # UTF-16 with no byte order mark
        raise _at(path, 1, _NOT_UTF8)
    found = []
    for line, row in (_json_rows if content.lstrip().startswith(("{", "[")) else _csv_rows)(path, content):
        try:
            found.append(_pair(row, catalog))
        except ReachError as error:
            raise _at(path, line, error.message) from None
    if not found:
        raise BadFile("invalid_file", f"{path} has no requests")
    return found


def _pair(row: dict[str, Any], catalog: Catalog) -> tuple[str, str | None]:
    request, label = (_field(row, column) for column in _COLUMNS)
    if not isinstance(request, str) or not request.strip():
        raise ReachError("invalid_file", "request should be some text")
    settings().check("max_request_chars", len(request), "request")
    if not isinstance(label, str | None):
        raise ReachError("invalid_file", "capability should be a name, or null")
    if not label or not (label := label.strip()):
        return request.strip(), None
    if (name := catalog.canonical(label)) not in catalog.offers:
        hint = suggest(label, catalog.offers)
        raise ReachError("invalid_file", f"no agent offers {label[:200]!r} (leave it empty for out of scope){hint}")
    return request.strip(), name


def _field(row: dict[str, Any], column: str) -> Any:
    for name in _COLUMNS[column]:
        if len(given := [value for key, value in row.items() if key.strip().lower() == name]) == 1:
            return given[0]
    raise ReachError("invalid_file", f"there should be one field named {column}")


def _json_rows(path: Path, content: str) -> Rows:
    for line, text in enumerate(io.StringIO(content, newline=None), 1):
        if not text.strip():
            continue
        try:
            row = json.loads(text)
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict):
            raise _at(path, line, 'each line should be one JSON object, like {"request": "…", "capability": "…"}')
        yield line, row


def _csv_rows(path: Path, content: str) -> Rows:
    """The header is the first line that names both columns, and shows the separator."""
    lines = io.StringIO(content, newline=None).readlines()
    start, separator = _header(path, lines)
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        names = [name.strip().lower() for name in next(reader)]
        if twice := [name for name in names if name and names.count(name) > 1]:
            raise _at(path, line, f"the header has {twice[0]} twice")
        needed = max(place for place, name in enumerate(names, 1) if any(name in each for each in _COLUMNS.values()))
        width = max(place for place, name in enumerate(names, 1) if name)
        line = start + reader.line_num + 1
        for cells in reader:
            if any(cell.strip() for cell in cells[width:]):
                raise _at(path, line, f"more cells than the header has; put text with a {separator!r} in quotes")
            if any(cell.strip() for cell in cells):
                if len(cells) < needed:
                    raise _at(path, line, f"too few cells; an empty one needs its {separator!r} too")
                yield line, dict(zip(names, cells, strict=False))
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise _at(path, line, f"{error}; check its quotes") from None


def _header(path: Path, lines: list[str]) -> tuple[int, str]:
    lacking = []
    for place, text in enumerate(lines[:20]):
        for separator in _SEPARATORS:
            names = {name.strip().strip('"').strip().lower() for name in text.split(separator)}
            missing = [column for column, each in _COLUMNS.items() if names.isdisjoint(each)]
            if not missing:
                return place, separator
            if len(missing) == 1:
                lacking.append((place + 1, missing[0]))
    if lacking:
        line, column = lacking[0]
        raise _at(path, line, f"the column {column} is missing; the header should be request,capability")
    raise _at(path, 1, "the columns request and capability are missing; start with the header request,capability")


def _at(path: Path, line: int, cause: str) -> BadFile:
    return BadFile("invalid_file", f"{path}, line {line}: {cause}")
