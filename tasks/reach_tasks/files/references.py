"""Finding and rewriting the references in a payload. A reference is an object whose `$file` is text."""

import json
import marshal
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from reach_routing.common.payload import Object, dumps

KEY = "$file"
_NESTED = (dict, list, tuple)


def may_be_in(text: str | None) -> bool:
    """A cheap test of JSON text that Reach wrote. False means that it has no reference."""
    return text is not None and '"$file"' in text


def found_in(value: Any) -> dict[str, Object]:
    """The references in `value`, by file id. Safe on a value that contains itself."""
    with suppress(ValueError):  # marshal takes only built-in types, and writes them ten times faster than this walk
        if KEY.encode() not in marshal.dumps(value):
            return {}
    found: dict[str, Object] = {}
    left, seen = [value], set()
    while left:
        if isinstance(each := left.pop(), _NESTED) and each and id(each) not in seen:
            seen.add(id(each))
            if isinstance(each, dict) and isinstance(each.get(KEY), str):
                found[each[KEY]] = each
            left += reversed(each.values() if isinstance(each, dict) else each)
    return found


def completed(value: Any, known: Mapping[str, Object]) -> Any:
    """A copy in which each reference has lost its `url`, and has the fields that are `known` for its id."""
    return _rewritten(value, lambda each: {k: v for k, v in each.items() if k != "url"} | known.get(each[KEY], {}))


def without_urls(value: Any) -> Any:
    """An attempt's `url` is a credential, and differs from one attempt to the next."""
    try:
        return completed(value, {}) if found_in(value) else value
    except RecursionError:  # it is refused when it is encoded
        return value


def text_without_urls(text: str) -> str:
    return dumps(without_urls(json.loads(text))) if may_be_in(text) else text


def _rewritten(value: Any, change: Callable[[Object], Object]) -> Any:
    if isinstance(value, dict):
        copy = {key: _rewritten(each, change) for key, each in value.items()}
        return change(copy) if isinstance(copy.get(KEY), str) else copy
    return [_rewritten(each, change) for each in value] if isinstance(value, list | tuple) else value
