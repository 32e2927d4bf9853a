"""Fleet files and card files, with every mistake traced to its line."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from reach_routing.common.errors import BadFile, Mistake
from reach_routing.fleet.source import Source
from reach_tasks.settings import settings


@contextmanager
def reading(path: Path) -> Iterator[Any]:
    """The file's data. A `Mistake` raised within becomes an error that names the file and the line."""
    try:
        with path.open("rb") as file:
            content = file.read(settings().max_fleet_bytes + 1)
    except OSError as error:
        raise BadFile("invalid_fleet", f"cannot read {path}: {error.strerror}; name the file with --file") from None
    source = Source(str(path), content, settings())
    try:
        yield source.data
    except Mistake as mistake:
        raise source.blame(mistake) from None
