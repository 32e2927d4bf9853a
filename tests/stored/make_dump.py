"""Writes `format-N.rdb`, a Redis with one of everything, and `format-N.tar.gz`, its archive and its files.

Run `python -m tests.stored.make_dump` once a format.
"""

import os
import shutil
import tarfile
import tempfile
from pathlib import Path

from reach import File, submit_task
from reach.testing import Answer, Stack, eventually
from reach_routing.fleet.access import Caller
from reach_routing.rollouts.rollouts import Proposal
from reach_tasks.fleet import rolling_out, tokens
from reach_tasks.ledger import keys, open_ledger
from reach_tasks.lifecycle import waking

CENTURY_S = 100 * 365 * 86_400
NOTES = "long enough to be a blob " * 40
FLEET = {
    "tenants": {"acme": {"budget": {"usd": 1000, "per": "month"}}},
    "routing": {"max_wait_ms": 10**12},
    "workflows": {
        "refund": {
            "steps": [
                {"id": "check", "capability": "echo", "for_each": "params.orders", "inputs": {"order": "item"}},
                {"id": "pay", "capability": "pay", "depends_on": ["check"], "params": {"cents": 5}, "approval": True},
            ]
        }
    },
}


def add_agents(stack, *script):
    stack.agent("next", "tried")
    return stack.agent("bot", ["echo", "tried", {"name": "pay", "at_most_once": True}], *script)


def use_stores_in(stack, folder):
    folder.mkdir(exist_ok=True)
    stack.configure(archive_url=f"sqlite:///{folder}/archive.db", files_url=folder / "files", keep_archived_s=CENTURY_S)


def start_clerk(stack):
    return stack.python_agent("tests.stored.agents:Clerk", 1, Path(__file__).parents[2])


def fill_what_format_2_added(stack):
    clerk, control, redis = start_clerk(stack), stack.control(), open_ledger().server.client()
    params = {"doc": File.upload(b"a scan", name="scan.txt"), "notes": NOTES}
    for task_id in ("asking", "archived"):
        submit_task.apply_async(("review", params), {"tenant": "acme"}, task_id=task_id)
        stack.wait(task_id, "NEED_INPUT")
        waking.signal(open_ledger(), task_id, "parcel", "early", "dump")
    waking.answer(open_ledger(), "archived", "A-1", "dump")
    stack.wait("archived")
    eventually(lambda: not redis.exists(keys.OUTBOX))
    stack.kill(clerk)
    stack.kill(control)
    redis.delete(*redis.keys("reach:*:archived"))


def fill(stack):
    def submit(task_id, status, *args, **options):
        submit_task.apply_async(args, options, task_id=task_id)
        assert stack.wait(task_id, status)["status"] == status

    stack.configure(keep_succeeded_s=CENTURY_S, keep_finished_s=CENTURY_S, keep_session_s=CENTURY_S)
    bot = add_agents(stack, lambda call: Answer(body={"result": call["params"], "state": {"name": "北京"}}))
    stack.apply(**FLEET)
    fill_what_format_2_added(stack)
    [worker] = stack.workers("bot")
    rolling_out.start(open_ledger(), Proposal(capability="tried", candidate="next"), "dump")
    submit("succeeded", "SUCCEEDED", "echo", {"big": 2**63, "none": []}, session_id="talk", idempotency_key="once")
    submit("handed-over", "NEED_HANDOVER", workflow="refund", params={"orders": [1, 2]})
    bot.answers(Answer(status=400), Answer(status=429, headers={"Retry-After": "8"}), Answer(after_s=60))
    submit("failed", "FAILED", "echo")
    submit("retrying", "RETRYING", "echo", {"n": 1})
    submit("running", "RUNNING", "echo", {"n": 2})
    submit("paying", "RUNNING", "pay", {"cents": 7})
    submit_task.apply_async(("echo", {"n": 3}), task_id="delayed", countdown=8)
    stack.kill(worker)
    submit("queued", "DISPATCHED", "echo", {"n": 4})
    open_ledger().server.client().set(
        "token-for-the-test", tokens.create(open_ledger(), Caller(name="shop", role="producer"))["token"]
    )
    open_ledger().server.client().save()


if __name__ == "__main__":
    os.environ["LOGNAME"] = "dump"  # a worker signs its card's revision with it
    with tempfile.TemporaryDirectory() as folder, Stack(Path(folder)) as stack:
        dump = Path(__file__).with_name(f"format-{keys.FORMAT_VERSION}.rdb")
        use_stores_in(stack, stack.folder / "stores")
        fill(stack)
        shutil.copy(stack.folder / "redis" / "dump.rdb", dump)
        with tarfile.open(dump.with_suffix(".tar.gz"), "w:gz") as stores:
            stores.add(stack.folder / "stores", ".")
