"""Writes `format-N.rdb`: a Redis with one of everything. Run `python -m tests.stored.make_dump` once a format."""

import shutil
import tempfile
from pathlib import Path

from reach import submit_task
from reach.testing import Answer, Stack
from reach_routing.fleet.access import Caller
from reach_routing.rollouts.rollouts import Proposal
from reach_tasks.fleet import rolling_out, tokens
from reach_tasks.ledger import keys, open_ledger

CENTURY_S = 100 * 365 * 86_400
FLEET = {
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


def fill(stack):
    def submit(task_id, status, *args, **options):
        submit_task.apply_async(args, options, task_id=task_id)
        assert stack.wait(task_id, status)["status"] == status

    stack.configure(keep_succeeded_s=CENTURY_S, keep_finished_s=CENTURY_S, keep_session_s=CENTURY_S)
    bot = add_agents(stack, lambda call: Answer(body={"result": call["params"], "state": {"name": "北京"}}))
    stack.apply(**FLEET)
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
    with tempfile.TemporaryDirectory() as folder, Stack(Path(folder)) as stack:
        fill(stack)
        shutil.copy(stack.folder / "redis" / "dump.rdb", Path(__file__).with_name(f"format-{keys.FORMAT_VERSION}.rdb"))
