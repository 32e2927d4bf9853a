"""What every measurement shares."""

import os
import platform
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from reach import submit_task
from reach.local.listening import free_port, is_open
from reach.local.stack import Stack, eventually
from reach_tasks.fleet import changing
from reach_tasks.ledger import open_ledger

ROOT = Path(__file__).parents[2]
CONCURRENCY = 8
PARAMS = {"city": "Oslo"}


def module(name, *words):
    return [sys.executable, "-m", name, *map(str, words)]


@contextmanager
def bench_stack():
    """A stack with the benchmark's agent listening at `stack.agent_url`."""
    with (
        tempfile.TemporaryDirectory(prefix="reach-bench-") as folder,
        Stack(Path(folder), appendfsync="everysec") as stack,
    ):
        port = free_port()
        stack.run(module("tests.bench.agent", port), "agent", ROOT)
        eventually(lambda: is_open(port))
        stack.agent_url = f"http://127.0.0.1:{port}"
        os.environ["BENCH_AGENT_URL"] = f"{stack.agent_url}/0"
        yield stack


def card(stack, agent_id, capabilities=None, seconds=0, **more):
    return {
        "agent_id": agent_id,
        "endpoint": f"{stack.agent_url}/{seconds}",
        "capabilities": capabilities or [agent_id],
        **more,
    }


def apply(*cards, **sections):
    changing.apply(open_ledger(), changing.FleetFile.read({"agents": list(cards), **sections}), "bench")


def timed_ms(action):
    began = time.perf_counter()
    action()
    return (time.perf_counter() - began) * 1000


def median_ms(action, times):
    return statistics.median(timed_ms(action) for _ in range(times))


def round_trip(capability, times=200):
    return median_ms(lambda: submit_task.delay(capability, PARAMS).get(timeout=60), times)


def family(process):
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


def cpu_s(*processes):
    return sum(sum(each.cpu_times()[:2]) for process in processes for each in family(process))


def memory_mb(*processes):
    """Proportional set size, which counts a shared page once."""
    return sum(each.memory_full_info().pss for process in processes for each in family(process)) / 1e6


def redis_bytes():
    info = open_ledger().server.client().info("memory")
    return info["used_memory"] - info["mem_clients_normal"] - info["mem_aof_buffer"]


def machine():
    server = open_ledger().server.client().info("server")
    models = (
        [
            line.partition(":")[2].strip()
            for line in Path("/proc/cpuinfo").read_text().splitlines()
            if "model name" in line
        ]
        if sys.platform == "linux"
        else []
    )
    cpu = models[0] if models else platform.processor()
    name = f"Valkey {server['valkey_version']}" if "valkey_version" in server else f"Redis {server['redis_version']}"
    return f"{os.cpu_count()} cores of {cpu}, Python {platform.python_version()}, {name}"
