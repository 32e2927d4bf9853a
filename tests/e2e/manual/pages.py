"""The manual's pages, and the blocks of code in them."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[3]
PAGES = [
    ROOT / "README.md",
    *(page for top in ("docs", "examples", "deploy") for page in sorted((ROOT / top).rglob("*.md"))),
]
_FENCE = re.compile(r"^ *```([^\n]*)\n(.*?)^ *```$", re.S | re.M)


class Block(NamedTuple):
    language: str
    code: str
    #: The name to save it under, from a comment on its first line or from "Save this as" before it.
    file: str | None


def title(page):
    return str(page.relative_to(ROOT))


def prose(page):
    return _FENCE.sub("", page.read_text())


def blocks(page):
    text, position = page.read_text(), 0
    for fence in _FENCE.finditer(text):
        code, before, position = textwrap.dedent(fence[2]), text[position : fence.start()], fence.end()
        name = re.match(r"# (\w+\.\w+)\n", code) or re.search(r"Save this as `(.+?)`", before)
        yield Block(fence[1], code, name and name[1])


def commands(code):
    """The commands of a shell block, each on one line and without its comment."""
    return [re.sub(r" +# .*", "", line) for line in code.replace("\\\n", "").splitlines() if line]
