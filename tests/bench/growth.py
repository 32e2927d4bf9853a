"""How costs grow with load and size. Each measurement has a fresh stack, and yields lines to print."""

import asyncio
import itertools
import json
import os
import statistics
import time
from importlib import import_module

import psutil

from reach import ReachClient, submit_task
from reach.local.stack import eventually
from reach.local.supervisor import reach
from reach_tasks.ledger import keys, open_ledger
from reach_tasks.reports import overview
from tests.bench.rig import (
    CONCURRENCY,
    PARAMS,
    apply,
    card,
    cpu_s,
    median_ms,
    memory_mb,
    redis_bytes,
    round_trip,
    timed_ms,
)


def concurrent_calls(stack):
    os.environ["BENCH_AGENT_URL"] = f"{stack.agent_url}/1"
    apply(card(stack, "slow", seconds=1))
    stack.workers("slow", concurrency=1000)
    bare = import_module("tests.bench.peers.celery").start(stack, "threads", 1000)
    round_trip("slow", 1), bare.round_trip()

    def batch():
        for result in [submit_task.delay("slow", PARAMS) for _ in range(1000)]:
            result.get(timeout=120)

    ours, theirs = zip(*((timed_ms(batch) / 1000, timed_ms(bare.batch) / 1000) for _ in range(7)), strict=True)
    yield (
        f"1,000 calls of 1 s on one worker: {statistics.median(ours):.2f} s ({min(ours):.2f} to {max(ours):.2f}, "
        f"the first {ours[0]:.2f}); bare Celery's threads {statistics.median(theirs):.2f} s"
    )


def fleet_size(stack):
    def routing_ms(agents, capabilities):
        apply(*(card(stack, f"a{n}", [f"c{n}.{k}" for k in range(capabilities)]) for n in range(agents)))
        names = itertools.cycle(f"c{n}.0" for n in range(10))
        return min(median_ms(lambda: submit_task.delay(next(names), PARAMS), 300) for _ in range(5))

    small, large = routing_ms(10, 1), routing_ms(1000, 10)
    yield (
        f"routing and storing a task among 1,000 agents and 10,000 capabilities: {large / small:.2f} "
        f"times among 10 ({large:.2f} ms)"
    )


def idle_fleet(stack):
    def settle(count):
        apply(*(card(stack, f"a{n}") for n in range(count)))
        eventually(lambda: sum(row["workers"] for row in overview.agents(open_ledger())) == count, 300)
        time.sleep(3)
        return memory_mb(pools)

    pools = stack.run(reach("worker"), "pools")
    forty, fifty = settle(40), settle(50)
    before = cpu_s(pools, stack.redis)
    time.sleep(60)
    share = (cpu_s(pools, stack.redis) - before) / 60
    pools.terminate(), pools.wait()
    yield (
        f"50 idle agents: {share:.1%} of a core with Redis, {fifty:,.0f} MB, and "
        f"{(fifty - forty) / 10:.1f} MB for one more"
    )


def graph_size(stack):
    apply(card(stack, "ask"))
    stack.workers("ask", concurrency=CONCURRENCY)

    def line(size):
        return {"steps": [{"id": f"s{n}", "capability": "ask", "depends_on": [f"s{n - 1}"][:n]} for n in range(size)]}

    def items(size):
        each = {"id": "each", "capability": "ask", "for_each": "params.items", "inputs": {"n": "item"}}
        return {"steps": [each], "params": {"items": list(range(size))}}

    def cost(task):
        began = time.perf_counter()
        task_id = submit_task.delay(**task).get(timeout=300)["task_id"]
        seconds, server = time.perf_counter() - began, open_ledger().server.client()
        return seconds, sum(server.memory_usage(key + task_id, samples=0) for key in (keys.TASK, keys.EVENTS))

    def mean_cost(runs):
        return [statistics.mean(each) for each in zip(*runs, strict=True)]

    for shape, size, title in ((line, 100, "1,000 steps in a line"), (items, 1000, "10,000 items")):
        # In turns of equal work, so that drift hits both sizes alike.
        turns = [(mean_cost(cost(shape(size)) for _ in range(10)), cost(shape(size * 10))) for _ in range(3)]
        small, large = map(mean_cost, zip(*turns, strict=True))
        yield (
            f"{title}: {large[0] / small[0]:.1f} times the time and {large[1] / small[1]:.1f} times the "
            f"Redis memory of a tenth as many ({large[0]:.1f} s, {large[1] / 1e6:.1f} MB)"
        )


def open_handovers(stack):
    apply(card(stack, "ask"))
    stack.workers("ask")
    before, empty = min(round_trip("ask") for _ in range(3)), redis_bytes()
    for _ in range(10_000):
        submit_task.delay(steps=[{"id": "a", "capability": "ask", "approval": True}])
    size, after = (redis_bytes() - empty) / open_ledger().handovers.count(), min(round_trip("ask") for _ in range(3))
    [row] = overview.agents(open_ledger())
    yield (
        f"{open_ledger().handovers.count():,} open handovers: a round trip takes {after / before:.2f} times as long; "
        f"{row['running']} running, {size:,.0f} bytes each"
    )


def gateway(stack):
    apply(card(stack, "ask"), card(stack, "later"))
    stack.workers("ask")
    process = stack.gateway()
    with ReachClient(stack.gateway_url, stack.admin_token) as client:
        pairs = [(round_trip("ask"), median_ms(lambda: client.call("ask", PARAMS), 200)) for _ in range(5)]
    direct, through = (statistics.median(each) for each in zip(*pairs, strict=True))
    yield f"a round trip through the gateway: {through / direct:.2f} times a direct one ({through:.1f} ms)"

    async def wait(task_id):
        reader, writer = await asyncio.open_connection("127.0.0.1", stack.gateway_port)
        head = f"GET /v1/tasks/{task_id}?wait=120 HTTP/1.1\r\nHost: bench\r\nConnection: close\r\n"
        writer.write(f"{head}Authorization: Bearer {stack.admin_token}\r\n\r\n".encode())
        reply = await reader.read()
        writer.close()
        return json.loads(reply.partition(b"\r\n\r\n")[2])["status"]

    async def hold(task_ids):
        waiting = asyncio.gather(*map(wait, task_ids))
        await asyncio.sleep(8)
        sockets = psutil.Process(process.pid).net_connections()
        held = sum(each.status == "ESTABLISHED" and each.laddr.port == stack.gateway_port for each in sockets)
        to_redis, size = (
            sum(bool(each.raddr) and each.raddr.port == stack.redis_port for each in sockets),
            memory_mb(process),
        )
        await asyncio.to_thread(stack.workers, "later")
        return (
            f"{held:,} waiting clients: {to_redis} Redis connections and {size:.0f} MB; "
            f"{(await waiting).count('SUCCEEDED'):,} got their result"
        )

    yield asyncio.run(hold([submit_task.delay("later", PARAMS).id for _ in range(2000)]))


ALL = (concurrent_calls, fleet_size, idle_fleet, graph_size, open_handovers, gateway)
