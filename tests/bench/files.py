"""How much memory each process needs for a file of 1 GiB, up and down. It is also the agent."""

import hashlib
import threading
import time

import psutil

from reach import Agent, File, ReachClient, tool
from tests.bench.rig import ROOT

MIB = 2**20


class Copier(Agent):
    name = "copier"
    timeout_ms = 600_000

    @tool
    def copy(self, doc: File) -> File:
        with doc.open() as opened:
            return File.upload(opened, doc.name)


def files(stack):
    stack.configure(files_url=stack.folder / "files")
    gateway, worker = stack.gateway(), stack.python_agent("tests.bench.files:Copier", 1, ROOT)
    client, path = ReachClient(stack.gateway_url, stack.admin_token), stack.folder / "large"
    with path.open("wb") as large:
        large.truncate(1024 * MIB)
    client.call("copy", {"doc": client.upload(b"so that each process has loaded what it needs")})
    groups = {
        "the client": [psutil.Process()],
        "the gateway": [psutil.Process(gateway.pid)],
        "the worker": [psutil.Process(worker.pid)],
        "the tool's process": psutil.Process(worker.pid).children(),
    }

    def memory():
        return {name: sum(each.memory_info().rss for each in group) for name, group in groups.items()}

    samples, done = [memory()], threading.Event()

    def sample():
        while not done.wait(0.02):
            samples.append(memory())

    threading.Thread(target=sample, daemon=True).start()
    began = time.monotonic()
    with client.file(client.call("copy", {"doc": client.upload(path)})).open() as copy:
        seconds, digest = time.monotonic() - began, hashlib.file_digest(copy, "sha1").digest()
    done.set()
    with path.open("rb") as large:
        assert digest == hashlib.file_digest(large, "sha1").digest()
    more = (f"{name} {(max(each[name] for each in samples) - samples[0][name]) / 1e6:.0f} MB" for name in groups)
    yield f"A file of 1 GiB, up, through a tool and down, in {seconds:.0f} s. More memory: {', '.join(more)}"
