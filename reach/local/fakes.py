"""HTTP agents that do as they are told, for tests and the demo."""

import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from reach_routing.common.payload import Object


@dataclass
class Answer:
    """An HTTP response. By default, a success with this `result`."""

    result: Any = None
    status: int = 200
    #: The whole reply, in place of `{"result": result}`; bytes are sent as they are.
    body: Object | bytes | None = None
    headers: dict[str, str] = field(default_factory=dict)
    after_s: float = 0
    hang_up: bool = False
    #: Seconds between one byte of the response and the next.
    drip_s: float = 0

    def wire(self) -> bytes:
        reply = self.body if self.body is not None else {"result": self.result} if self.status == 200 else {}
        content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        lines = [
            f"HTTP/1.1 {self.status} -",
            f"Content-Length: {len(content)}",
            *(f"{k}: {v}" for k, v in self.headers.items()),
        ]
        return "\r\n".join([*lines, "", ""]).encode() + content


class Received(dict[str, Any]):
    """A request's JSON, with its `headers`, `text` and arrival time `at`."""

    headers: dict[str, str]
    text: str
    at: float


Script = Any | Callable[[Received], Any]
"""An `Answer`, a plain result, or a function from the request to either."""


class FakeAgent(ThreadingHTTPServer):
    """Until told otherwise, it answers each call with its params."""

    daemon_threads, request_queue_size = True, 2048

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self.calls: list[Received] = []
        self.in_flight = self.most_in_flight = 0
        self._script: list[Script] = [lambda call: call.get("params")]
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def answers(self, *script: Script) -> "FakeAgent":
        """One for each call in turn; the last repeats."""
        self._script = list(script)
        return self

    def respond(self, call: Received) -> Answer:
        with self._lock:
            self.calls.append(call)
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
            step = self._script.pop(0) if len(self._script) > 1 else self._script[0]
        try:
            given = step(call) if callable(step) else step
            answer = given if isinstance(given, Answer) else Answer(given)
            time.sleep(answer.after_s)
            return answer
        finally:
            with self._lock:
                self.in_flight -= 1

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: FakeAgent
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def handle(self) -> None:
        with suppress(OSError):  # callers time out and are killed
            super().handle()

    def do_POST(self) -> None:
        size = int(self.headers["Content-Length"])
        if len(content := self.rfile.read(size)) < size:
            return
        call = Received(json.loads(content))
        call.text, call.at = content.decode(), time.time()
        call.headers = {name.lower(): value for name, value in self.headers.items()}
        answer = self.server.respond(call)
        self.close_connection = answer.hang_up
        wire = b"" if answer.hang_up else answer.wire()
        size = 1 if answer.drip_s else len(wire) + 1
        for first in range(0, len(wire), size):
            self.wfile.write(wire[first : first + size])
            time.sleep(answer.drip_s)
