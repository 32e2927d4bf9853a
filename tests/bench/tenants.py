"""Fair queues, budgets and quotas under load."""

import statistics
import time
from bisect import bisect_left
from collections import Counter

from reach import get_all, submit_task
from reach.local.fakes import Answer
from reach.local.stack import eventually
from reach_tasks.ledger import keys, open_ledger
from tests.bench.rig import apply, card

DEEP, CALL_S = 100_000, 0.5


def submit(capability, tenants, **options):
    return submit_task.delay_many([{"capability": capability, "tenant": each, **options} for each in tenants])


def newcomer(stack):
    agent, server = stack.agent("a", "a", Answer({}, after_s=CALL_S)), open_ledger().server.client()
    stack.apply()
    for _ in range(DEEP // 5000):
        submit("a", ["busy"] * 5000, priority="high")
    stack.workers("a", concurrency=8)
    server.config_set("slowlog-log-slower-than", 1000)
    server.slowlog_reset()
    waits = []
    for number in range(10):
        time.sleep(CALL_S * 0.37)
        began, task = time.time(), submit_task.delay("a", tenant=f"new{number}", priority="low").get(timeout=60)
        waits.append(next(call.at for call in agent.calls if call["task_id"] == task["task_id"]) - began)
    usual, worst = statistics.median(waits) / CALL_S, max(waits) / CALL_S
    yield f"another tenant's task behind {DEEP:,} starts in {usual:.2f} call times; the worst of 10 in {worst:.2f}"
    stack.apply(tenants={"busy": {"max_running": 2}})
    eventually(lambda: server.zcard(keys.HELD + "a") > 2000, 120)
    longest = max((entry["duration"] for entry in server.slowlog_get(128)), default=1000)
    yield f"the longest script meanwhile, and once that backlog gets a max_running: {longest / 1000:.0f} ms"


def shares(stack):
    agent = stack.agent("a", "a", Answer({}, after_s=0.02))
    stack.apply(tenants={"gold": {"weight": 2}})
    for tenant in ("first", "gold", "last"):
        submit("a", [tenant] * 1500)
    stack.workers("a", concurrency=16)
    eventually(lambda: len(agent.calls) >= 2000, 120)
    counts = Counter(call["context"]["tenant"] for call in agent.calls[:2000])
    yield f"weights 1, 1 and 2 get {counts['first']}, {counts['last']} and {counts['gold']} of 2,000 calls"


def many_tenants(stack):
    """Two agents are served in turn by one worker each, so that drift hits them alike."""
    server, sizes = open_ledger().server.client(), {"few": 10, "many": 10_000}
    apply(*(card(stack, name) for name in sizes))
    for name, size in sizes.items():
        submit(name, [f"t{number % size}" for number in range(20_000)])
    costs = {name: [] for name in sizes}
    for name in [*sizes] * 3:
        [worker] = stack.workers(name, concurrency=32)
        spent, left = server.info("cpu"), server.zcard(keys.QUEUED + name)
        eventually(lambda: time.sleep(0.1) or server.zcard(keys.QUEUED + name) < left - 1500, 120)  # noqa: B023
        seconds = sum(server.info("cpu")[each] - spent[each] for each in ("used_cpu_user", "used_cpu_sys"))
        costs[name].append(seconds * 1e6 / (left - server.zcard(keys.QUEUED + name)))
        worker.terminate(), worker.wait()
    few, many = (statistics.median(each) for each in costs.values())
    yield f"Redis's CPU for a step among 10,000 tenants is {many / few:.2f} times that among 10 ({few:.0f} µs)"


def budget(stack):
    usd, cost = 10, 0.01
    reply = Answer(body={"result": {}, "usage": {"cost_usd": cost}}, after_s=1)
    agent = stack.agent("a", {"name": "a", "max_cost_usd": cost}, reply)
    stack.apply(tenants={"t": {"budget": {"usd": usd}}})
    handles = submit("a", ["t"] * 1500)
    workers = stack.workers(*["a"] * 4, concurrency=50)
    for worker, calls in zip(workers, (250, 500), strict=False):
        eventually(lambda: len(agent.calls) >= calls, 60)  # noqa: B023
        stack.kill(worker)
        stack.workers("a", concurrency=50)
    endings = Counter(task["error"]["code"] if task["error"] else "succeeded" for task in get_all(handles, timeout=120))
    ledger = open_ledger().tenants.spending(["t"])["t"]
    yield (
        f"up to {agent.most_in_flight} calls at once against ${usd}, through two kills: the agent did "
        f"${len(agent.calls) * cost:.2f} of work, the ledger charged ${ledger.month / 1e6:.2f} "
        f"and still reserves ${ledger.reserved / 1e6:.2f}; {dict(endings)}"
    )


def quota(stack):
    most, tokens, seconds = 3000, 100, 15
    reply = Answer(body={"result": {}, "usage": {"input_tokens": tokens, "cost_usd": 0}}, after_s=0.05)
    agents = [stack.agent(name, {"name": name, "max_tokens": tokens}, reply, quota="q") for name in "abc"]
    stack.start(concurrency=16, quotas={"q": {"tokens": f"{most}/s"}})
    for name in "abc":
        submit(name, [None] * 600)
    time.sleep(seconds + 2)
    times = sorted(call.at for agent in agents for call in agent.calls)
    fullest = max(bisect_left(times, at + 1) - first for first, at in enumerate(times)) * tokens
    used = (bisect_left(times, times[0] + 1 + seconds) - bisect_left(times, times[0] + 1)) * tokens / seconds
    yield (
        f"three agents with calls of 50 ms on {most:,} tokens a second: the fullest window held {fullest:,}, "
        f"{used / most:.0%} was used, and they made {[len(agent.calls) for agent in agents]} calls"
    )


ALL = (newcomer, shares, many_tenants, budget, quota)
