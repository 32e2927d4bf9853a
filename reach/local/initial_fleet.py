"""What `reach up` stores as it starts: its Python agents and its file, as one change, since they change together."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reach.fleet_files import reading
from reach.terminal import say, show_caveats
from reach_routing.common.errors import Mistake, ReachError, StoreUnavailable
from reach_routing.model.cards import Card
from reach_routing.model.fleet import Fleet
from reach_tasks.fleet import changing
from reach_tasks.fleet.changing import FleetFile
from reach_tasks.fleet.survey import Survey
from reach_tasks.ledger import open_ledger
from reach_tasks.settings import local_author


@contextmanager
def read(path: Path | None) -> Iterator[FleetFile]:
    if path is None:
        yield FleetFile()
        return
    with reading(path) as data:
        yield FleetFile.read(data)


def store(path: Path | None, classes: list[Card]) -> None:
    """A conflict with the stored fleet is only a warning, since fixing that fleet needs this Redis running."""
    open_ledger().fleet.fresh()  # an unfit Redis stops it here, and is not taken for a refusal below
    with read(path) as file:
        try:
            show_caveats(changing.apply_at_start(open_ledger(), file, local_author(), classes=classes))
        except StoreUnavailable:
            raise
        except (Mistake, ReachError) as refusal:
            if not _is_valid_on_empty_fleet(file, classes):
                raise
            say(f"The stored fleet refuses {path or 'these agents'}: {refusal}", "yellow")
            say("Reach starts anyway, so that `reach unregister` or `reach apply` can fix that.", "yellow")


def _is_valid_on_empty_fleet(file: FleetFile, classes: list[Card]) -> bool:
    try:
        changing.check(file, classes, Survey(file.agents), onto=Fleet())
    except (Mistake, ReachError):
        return False
    return True
