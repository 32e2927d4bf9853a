"""DBOS on Postgres with its default, synchronous commits. Queues and results are polled every 5 ms."""

import os
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

from dbos import DBOS, DBOSClient

from reach.local.listening import free_port
from reach.local.stack import eventually
from tests.bench.peers import BATCH, CHAIN, FAN_OUT, Running, call_agent
from tests.bench.rig import CONCURRENCY, PARAMS, ROOT, module

POLL = {"polling_interval_sec": 0.005}


@DBOS.step()
def call(params):
    return call_agent(params)


@DBOS.workflow(name="ask")
def ask(params):
    return call(params)


@DBOS.workflow(name="chain")
def chain(params):
    for _ in range(CHAIN):
        params = call(params)
    return params


@DBOS.workflow(name="fan")
def fan(params):
    handles = [DBOS.enqueue_workflow("work", ask, params) for _ in range(FAN_OUT)]
    return call([handle.get_result(**POLL) for handle in handles])


def start_postgres(stack):
    """Postgres refuses to run as root."""
    user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"] if os.geteuid() == 0 else []
    folder, port = Path(stack.cleanup.enter_context(tempfile.TemporaryDirectory())), free_port()
    if user:
        shutil.chown(folder, "nobody")
    subprocess.run(
        [*user, "initdb", "-U", "bench", "-A", "trust", folder / "data"], check=True, capture_output=True, cwd=folder
    )
    server = stack.run(
        [*user, "postgres", "-D", str(folder / "data"), "-p", str(port), "-k", "", "-h", "127.0.0.1"],
        "postgres",
        folder,
    )
    stack.cleanup.callback(lambda: (server.terminate(), server.wait()))
    eventually(lambda: "ready to accept" in stack.log_of(server))
    return f"postgresql://bench@127.0.0.1:{port}/dbos"


def start(stack):
    os.environ["BENCH_POSTGRES_URL"] = url = start_postgres(stack)
    worker = stack.run(module(__name__), "dbos", ROOT)
    eventually(lambda: "serving" in stack.log_of(worker), 120)
    client = DBOSClient(system_database_url=url)
    stack.cleanup.callback(lambda: (client.destroy(), stack.kill(worker)))

    def send(name):
        return client.enqueue({"workflow_name": name, "queue_name": "work"}, PARAMS)

    return Running(
        worker,
        round_trip=lambda: send("ask").get_result(**POLL),
        batch=lambda: [handle.get_result(**POLL) for handle in [send("ask") for _ in range(BATCH)]],
        chain=lambda: send("chain").get_result(**POLL),
        fan_out=lambda: send("fan").get_result(**POLL),
    )


if __name__ == "__main__":
    DBOS(config={"name": "bench", "system_database_url": os.environ["BENCH_POSTGRES_URL"], "log_level": "ERROR"})
    DBOS.launch()
    DBOS.register_queue("work", worker_concurrency=CONCURRENCY, **POLL)
    print("serving", flush=True)
    threading.Event().wait()
