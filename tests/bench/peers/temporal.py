"""Temporal's dev server on a SQLite file, with one activity for each call."""

import asyncio
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from reach.local.listening import free_port, is_open
from reach.local.stack import eventually
from tests.bench.peers import BATCH, CHAIN, FAN_OUT, Running, call_agent
from tests.bench.rig import CONCURRENCY, PARAMS, ROOT, module


@activity.defn
def ask(params):
    return call_agent(params)


@workflow.defn
class Calls:
    @workflow.run
    async def run(self, params, at_once, in_line):
        def call(given):
            return workflow.execute_activity(ask, given, start_to_close_timeout=timedelta(seconds=60))

        if at_once:
            params = await asyncio.gather(*(call(params) for _ in range(at_once)))
        for _ in range(in_line):
            params = await call(params)
        return params


def start(stack):
    port = free_port()
    options = [
        "--headless",
        "--ip",
        "127.0.0.1",
        "--port",
        str(port),
        "--db-filename",
        str(stack.folder / "temporal.db"),
    ]
    server = stack.run(["temporal", "server", "start-dev", *options], "temporal")
    eventually(lambda: is_open(port), 120)
    worker = stack.run(module(__name__, port), "temporal-worker", ROOT)
    stack.cleanup.callback(lambda: (stack.kill(worker), stack.kill(server)))
    run = stack.cleanup.enter_context(asyncio.Runner()).run
    client = run(Client.connect(f"127.0.0.1:{port}"))

    async def several(count, at_once=0, in_line=1):
        args = (PARAMS, at_once, in_line)
        handles = [
            await client.start_workflow(Calls.run, args=args, id=uuid.uuid4().hex, task_queue="work")
            for _ in range(count)
        ]
        return [await handle.result() for handle in handles]

    return Running(
        worker,
        round_trip=lambda: run(several(1)),
        batch=lambda: run(several(BATCH)),
        chain=lambda: run(several(1, in_line=CHAIN)),
        fan_out=lambda: run(several(1, at_once=FAN_OUT)),
    )


async def serve(port):
    await Worker(
        await Client.connect(f"127.0.0.1:{port}"),
        task_queue="work",
        workflows=[Calls],
        activities=[ask],
        activity_executor=ThreadPoolExecutor(CONCURRENCY),
        max_concurrent_activities=CONCURRENCY,
        workflow_runner=UnsandboxedWorkflowRunner(),
    ).run()


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1]))
