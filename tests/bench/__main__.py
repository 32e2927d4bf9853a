"""The benchmark. See docs/background/performance.md."""

import argparse
import resource
import subprocess
from contextlib import ExitStack

from tests.bench import (
    backlog,
    durable,
    files,
    growth,
    history,
    interfaces,
    load,
    matching,
    mcp_call,
    scaling,
    streams,
    tenants,
    throttling,
)
from tests.bench.compare import SYSTEMS, TOGETHER, compare
from tests.bench.rig import bench_stack, machine, module

MEASUREMENTS = {
    each.__name__: each
    for each in (
        *growth.ALL,
        *tenants.ALL,
        *durable.ALL,
        *history.ALL,
        backlog.backlog,
        scaling.scaling,
        streams.streams,
        files.files,
        throttling.throttling,
        matching.match_time,
        matching.refit,
        mcp_call.mcp_call,
    )
}
LOADS = {each.__name__: each for each in (load.batch, load.async_calls, load.in_flight, interfaces.interfaces)}
PEERS = [name for name in SYSTEMS if name not in TOGETHER]

parser = argparse.ArgumentParser(
    prog="python -m tests.bench", description="Reach beside bare Celery, and how it grows."
)
parser.add_argument("--peers", nargs="*", choices=PEERS, help="also these; default: all. With --load, streaq")
parser.add_argument("--busy", action="store_true", help="with a rollout running, and metrics scraped each second")
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--chart", metavar="FILE.svg")
parser.add_argument("--growth", nargs="*", choices=MEASUREMENTS, help="measure growth instead; default: all of it")
parser.add_argument("--load", nargs="*", choices=LOADS, help="measure many calls at once instead; default: all of it")
options = parser.parse_args()
options.peers = [] if options.peers is None else options.peers or PEERS

most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 20_000), most_files))
if options.load is not None and len(options.load) != 1:
    for name in options.load or LOADS:  # a peer's module connects to the Redis of its first import
        peers = ["--peers", *options.peers] if options.peers else []
        subprocess.run(module("tests.bench", "--load", name, "--rounds", options.rounds, *peers), check=True)
elif options.load:
    with bench_stack() as stack, ExitStack() as stack.cleanup:
        print(f"\n{machine()}; AOF on, synced every second\n")
        for line in LOADS[options.load[0]](stack, options):
            print(line, flush=True)
elif options.growth is None:
    compare(options.peers, options.busy, options.rounds, options.chart)
else:
    for name in options.growth or MEASUREMENTS:
        with bench_stack() as stack:
            for line in MEASUREMENTS[name](stack):
                print(f"- {line}", flush=True)
