"""The benchmark. See docs/performance.md."""

import argparse
import resource

from tests.bench import backlog, growth, matching, mcp_call, scaling, streams, throttling
from tests.bench.compare import compare
from tests.bench.rig import bench_stack

MEASUREMENTS = {
    each.__name__: each
    for each in (
        *growth.ALL,
        backlog.backlog,
        scaling.scaling,
        streams.streams,
        throttling.throttling,
        matching.match_time,
        matching.refit,
        mcp_call.mcp_call,
    )
}

parser = argparse.ArgumentParser(
    prog="python -m tests.bench", description="Reach beside bare Celery, and how it grows."
)
parser.add_argument("--peers", action="store_true", help="also Dramatiq, DBOS and Temporal")
parser.add_argument("--busy", action="store_true", help="with a rollout running, and metrics scraped each second")
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--chart", metavar="FILE.svg")
parser.add_argument("--growth", nargs="*", choices=MEASUREMENTS, help="measure growth instead; default: all of it")
options = parser.parse_args()

most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 20_000), most_files))
if options.growth is None:
    compare(options.peers, options.busy, options.rounds, options.chart)
else:
    for name in options.growth or MEASUREMENTS:
        with bench_stack() as stack:
            for line in MEASUREMENTS[name](stack):
                print(f"- {line}", flush=True)
