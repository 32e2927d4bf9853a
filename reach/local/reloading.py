"""`reach up --reload`: follow edits to the agents' code and the fleet file. A bad edit leaves the stack as it was."""

import json
import sys
import sysconfig
from importlib.util import cache_from_source
from pathlib import Path
from tempfile import TemporaryDirectory

from watchfiles import PythonFilter, watch

from reach.local import initial_fleet, pools
from reach.local.supervisor import Supervisor, spawn
from reach.terminal import say, show_caveats
from reach_routing.common.errors import Mistake, ReachError
from reach_routing.model.cards import Card
from reach_tasks.fleet import changing
from reach_tasks.ledger import open_ledger
from reach_tasks.settings import LOCAL_STATE, local_author


class Reloader:
    def __init__(self, supervisor: Supervisor, classes: dict[str, Card], file: Path) -> None:
        self._supervisor, self._file = supervisor, file
        #: By target, as they were last stored.
        self.classes = classes
        self._code_is_newer = False
        sources = [Path(target.rpartition(":")[0]) for target in classes]
        folders = {Path.cwd(), *(each.resolve().parent for each in [file, *sources] if each == file or each.is_file())}
        self._is_code = PythonFilter(ignore_paths=[LOCAL_STATE.resolve(), sysconfig.get_path("purelib")])
        # With a filter of its own, `watch` would not return for as long as Redis and the logs are being written.
        self._edits = watch(
            *folders, watch_filter=None, rust_timeout=1, yield_on_timeout=True, ignore_permission_denied=True
        )
        next(self._edits)  # it starts to watch

    def follow(self) -> None:
        """Acts on the edits since the last call."""
        edits, fleet_file = next(self._edits), str(self._file.resolve())
        code = {path for change, path in edits if self.classes and self._is_code(change, path)}
        if not (paths := code | {path for _, path in edits if path == fleet_file}):
            return
        for path in code:
            self._code_is_newer = True
            # Python would trust it after an edit of the same length in the same second.
            Path(cache_from_source(path)).unlink(missing_ok=True)
        try:
            self._reload()
        except (Mistake, ReachError) as refusal:
            say(f"Not reloaded: {getattr(refusal, 'message', refusal)}", "yellow")
        else:
            say(f"Reloaded {', '.join(sorted({Path(path).name for path in paths}))}.")

    def _reload(self) -> None:
        classes = self._cards_now() if self._code_is_newer else self.classes
        with initial_fleet.read(self._file if self._file.exists() else None) as file:
            show_caveats(changing.apply_at_start(open_ledger(), file, local_author(), classes=classes.values()))
        if self._code_is_newer:
            for card in self.classes.values():
                self._supervisor.retire(pools.name_of(card))
        self.classes, self._code_is_newer = classes, False

    def _cards_now(self) -> dict[str, Card]:
        """Reads the cards in a new process, since this one has imported the old code."""
        with TemporaryDirectory() as folder:
            answer = Path(folder) / "cards.json"
            process = spawn([sys.executable, "-P", "-m", __name__, str(answer), *self.classes])
            while process.poll() is None:
                if self._supervisor.stopping.wait(0.05):
                    process.kill()
            found = json.loads(answer.read_bytes()) if answer.exists() else "the process that imports the agents exited"
        if isinstance(found, str):
            raise ReachError("invalid_agent", found)
        return {target: Card.read(card) for target, card in found.items()}


def _write_cards(answer: str, *targets: str) -> None:
    """In the child process: writes the cards, or the error from loading them, to the file `answer`."""
    try:
        found: object = {target: card.written() for target, card in pools.cards_of(list(targets)).items()}
    except ReachError as error:
        found = error.message
    Path(answer).write_text(json.dumps(found))


if __name__ == "__main__":
    _write_cards(*sys.argv[1:])
