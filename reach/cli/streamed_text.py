"""The text that a task streams, printed as it comes."""

import json
import sys

from reach.terminal import safe
from reach_tasks.ledger import open_ledger
from reach_tasks.ledger.streams import START


class StreamedText:
    """Reads a task's stream for the terminal. Chunks that are not text are left out."""

    def __init__(self, task_id: str) -> None:
        self._task_id, self._after = task_id, START
        #: The steps that have text on the screen, and the one that wrote last.
        self._shown: set[str] = set()
        self._writer = "main"
        self._is_mid_line = False

    def read(self) -> str:
        """What to print, of all that has come since the last call."""
        texts, more = [], True
        while more:
            events, more, _ = open_ledger().streams.page(self._task_id, self._after)
            for event in events:
                self._after = event.id
                match json.loads(event.json):
                    case {"type": "chunk", "step_id": step_id, "data": str(text)} if text:
                        texts += [self._heading(step_id)] if step_id != self._writer else []
                        texts.append("\t".join(map(safe, text.split("\t"))))
                        self._shown.add(step_id)
                        self._is_mid_line = not text.endswith("\n")
                    case {"type": "reset", "step_id": step_id} if step_id in self._shown:
                        self._shown.remove(step_id)
                        texts.append(self._heading(step_id, " starts again"))
        return "".join(texts)

    def end_line(self) -> str:
        was_mid_line, self._is_mid_line = self._is_mid_line, False
        return "\n" if was_mid_line else ""

    def _heading(self, step_id: str, remark: str = "") -> str:
        self._writer = step_id
        return f"{self.end_line()}[{safe(step_id)}{remark}]\n"


def write(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "replace").decode(encoding), end="", flush=True)
