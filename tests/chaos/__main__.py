"""The fault campaign. See docs/background/faults.md."""

import argparse
import math
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.chaos import campaign
from tests.chaos.systems import SYSTEMS

parser = argparse.ArgumentParser(prog="python -m tests.chaos", description="Push tasks through kills and freezes.")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--tasks", type=int, default=50_000)
parser.add_argument("--rate", type=float, default=1000, help="the most tasks to submit a second")
parser.add_argument("--system", choices=SYSTEMS, default="reach")
options = parser.parse_args()

began, folder = time.monotonic(), Path(tempfile.mkdtemp(prefix="reach-chaos-"))
record = campaign.run(folder, SYSTEMS[options.system], options.seed, options.tasks, options.rate)
verdict = record.verdict()
faults = Counter(f"{fault.action} {fault.target}" for fault in record.faults)

print(f"{options.system}, seed {options.seed}: {len(record.accepted):,} jobs, {len(record.journal):,} calls")
print(f"{faults.total()} faults in {time.monotonic() - began:.0f} s: {dict(sorted(faults.items()))}")
print(f"{verdict.repeats} calls repeated after a fault; {record.unknown_outcomes} payments went to a person")
throttles = sum(call["mood"] == "throttle" for call in record.journal)
print(f"{record.held_repeats} reworded payments were held back; {throttles} answers of 429")
resets = sum(story["resets"] for story in record.stories.values())
print(f"{len(record.stories):,} streams were read to their end, through {resets} resets")
times = sorted(verdict.restarts)
p99 = times[math.ceil(0.99 * len(times)) - 1] if times else 0
if times:
    print(f"{len(times)} restarts after a kill: median {times[len(times) // 2]:.1f} s, 99% within {p99:.1f} s")
for name, found in verdict.violations.items():
    print(f"{name}: {len(found)}, such as {found[:10]}")
if verdict.violations or record.unfinished or p99 > 5:
    (folder / "faults").write_text("\n".join(map(repr, record.faults)))
    sys.exit(f"Not clean; {record.unfinished} unfinished. The logs, the journal and the faults are in {folder}")
shutil.rmtree(folder)
print("Clean.")
