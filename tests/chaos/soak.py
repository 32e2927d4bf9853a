"""A steady load for a long time, after which nothing should have grown. `python -m tests.chaos.soak [MINUTES]`"""

import itertools
import sys
import tempfile
import time
from pathlib import Path

import psutil

from reach.local.listening import free_port, is_open
from reach.local.stack import Stack, eventually
from reach_tasks.ledger import open_ledger
from tests.bench.rig import ROOT, module, redis_bytes
from tests.chaos import jobs
from tests.chaos.systems import Reach

#: Finished tasks are kept this long, so that the soak sees them expire.
KEEP_S = 30
TASKS_PER_S, SAMPLES = 100, 10


def own_mb(*processes):
    """Without the pages of files, which the kernel shares and reclaims as it likes."""
    return sum(info.rss - info.shared for info in (psutil.Process(each.pid).memory_info() for each in processes)) / 1e6


def soak(stack, seconds):
    stack.configure(keep_succeeded_s=KEEP_S, keep_finished_s=KEEP_S)
    port = free_port()
    stack.run(module("tests.chaos.agent", port, stack.folder / "journal", 1, "moody"), "agent", ROOT)
    eventually(lambda: is_open(port))
    system, began = Reach(stack, f"http://127.0.0.1:{port}/"), time.monotonic()
    system.deploy()
    print("| minute | tasks | workers, MB | gateways, MB | Redis, MB | connections | keys |\n" + "|---" * 7 + "|")
    kinds = iter(jobs.kinds(1, seconds * TASKS_PER_S))
    for second in range(1, seconds + 1):
        for job, kind in zip(itertools.count(second * TASKS_PER_S), itertools.islice(kinds, TASKS_PER_S)):
            system.submit(job, kind)
        system.attend_inbox()
        time.sleep(max(began + second - time.monotonic(), 0))
        if second % (seconds // SAMPLES) == 0:
            processes, server = system.processes, open_ledger().server.client()
            sizes = (
                own_mb(*processes["work"], *processes["bank"]),
                own_mb(*processes["gateway"]),
                redis_bytes() / 1e6,
            )
            counts = server.info("clients")["connected_clients"], server.dbsize()
            row = [
                f"{second / 60:g}",
                f"{second * TASKS_PER_S:,}",
                *(f"{size:.1f}" for size in sizes),
                *map(str, counts),
            ]
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory(prefix="reach-soak-") as folder,
        Stack(Path(folder), appendfsync="everysec") as stack,
    ):
        soak(stack, 60 * int(sys.argv[1] if sys.argv[1:] else 20))
