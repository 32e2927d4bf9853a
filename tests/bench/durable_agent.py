"""The Python agent of `durable.py`."""

import os
import time
from pathlib import Path

from reach import Agent, Context, tool


def two_kilobytes():
    return os.urandom(1024).hex()


def paid_call(path):
    with Path(path).open("a") as calls:
        calls.write(".")
    time.sleep(0.1)


class Durable(Agent):
    name = "durable"

    @tool
    def plain(self, city: str) -> None:
        pass

    @tool
    def store(self, count: int, ctx: Context) -> float:
        began = time.perf_counter()
        for _ in range(count):
            ctx.checkpoint("part", two_kilobytes)
        return (time.perf_counter() - began) * 1000 / count

    @tool
    def work(self, path: str, ctx: Context) -> None:
        for _ in range(60):
            ctx.checkpoint("call", paid_call, path)

    @tool
    def wait(self, ctx: Context, ask: bool = False) -> float:
        ctx.ask("When?") if ask else ctx.wait_for("go", timeout=86400)
        return time.time()
