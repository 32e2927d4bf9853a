"""The one exception that users meet, and the wording that its messages share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any, Self

Path = tuple[str | int, ...]


class ReachError(Exception):
    """A refusal or a failure. `code` is for programs; `task` is the task document, where there is one."""

    #: For a submission whose answer was lost: the id that its task has, if it was stored.
    task_id: str | None = None

    def __init__(self, code: str, message: str, task: dict[str, Any] | None = None) -> None:
        super().__init__(code, message)
        self.code, self.message, self.task = code, message, task

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"

    def written(self) -> dict[str, dict[str, str]]:
        """The error as JSON, the same in the CLI and the gateway."""
        return {"error": {"code": self.code, "message": self.message}}


class BadFile(ReachError):
    """A mistake in a file, with its place."""


class StoreUnavailable(ReachError):
    """Redis cannot be used just now."""

    #: The command was sent, so it may have taken effect.
    sent = False

    def __init__(self, code: str = "store_unavailable", message: str = "") -> None:
        super().__init__(code, message)


class ArchiveUnavailable(StoreUnavailable):
    """The archive cannot be used just now. Redis may well be fine."""


class FilesUnavailable(StoreUnavailable):
    """The file store cannot be used just now."""


class Mistake(Exception):
    """Something wrong at one place in a fleet, a card or a workflow."""

    code: str | None = None

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"{spell(self.path)}: {self.cause}" if self.path else self.cause

    def under(self, *prefix: str | int) -> Self:
        return type(self)((*prefix, *self.path), self.cause)


class Absent(Mistake):
    """It names an agent, or a capability of one, that the fleet does not have."""


@contextmanager
def ignoring(*codes: str) -> Iterator[None]:
    """Like `contextlib.suppress`, for a `ReachError` with one of these codes."""
    try:
        yield
    except ReachError as error:
        if error.code not in codes:
            raise


def not_installed(feature: str, extra: str, missing: str | None) -> ReachError:
    advice = f"in Agent-Reach's source folder, run: pip install '.[{extra}]'"
    return ReachError("not_installed", f"{feature} needs the extra `{extra}` ({missing} is missing); {advice}")


def spell(path: Iterable[str | int]) -> str:
    """`("agents", 0, "name")` as `agents[0].name`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")


def suggest(name: str, known: Iterable[str]) -> str:
    """A clause to append to a complaint about `name`: the nearest known names, or a few to choose from."""
    by_folded = {each.casefold(): each for each in known}
    if near := get_close_matches(name.casefold()[:200], by_folded, n=3):
        return f"; did you mean {' or '.join(by_folded[each] for each in near)}?"
    if not by_folded:
        return ""
    return f"; known: {', '.join(sorted(by_folded.values())[:20])}{', …' if len(by_folded) > 20 else ''}"
