"""What an earlier release stored opens whole, and its work is finished."""

import shutil
from pathlib import Path

import pytest

from reach import get_task, submit_task
from reach.local import redis_server
from reach.local.listening import free_port
from reach.testing import eventually
from reach_tasks.fleet import rolling_out, tokens
from reach_tasks.ledger import open_ledger
from reach_tasks.ledger.connection import Connection
from reach_tasks.lifecycle import decisions, handovers, managing, reading, waking
from tests.stored.make_dump import NOTES, add_agents, start_clerk, use_stores_in

DUMPS = sorted(Path(__file__).parent.glob("format-*.rdb"))


def restore(stack, tmp_path, dump):
    if (stores := dump.with_suffix(".tar.gz")).exists():
        shutil.unpack_archive(stores, tmp_path / "stores", filter="data")
        use_stores_in(stack, tmp_path / "stores")
    port = free_port()
    shutil.copy(dump, tmp_path / "dump.rdb")
    server = stack.run([*redis_server.command(tmp_path, port, "secret"), "--appendonly", "no"])
    redis_server.await_ready(redis_server.url(port, "secret"), lambda: server.poll() is None, None)
    stack.configure(redis_url=redis_server.url(port, "secret"))
    Connection().unchecked_client.config_set("appendonly", "yes")


@pytest.mark.parametrize("dump", DUMPS, ids=lambda path: path.stem)
def test_a_dump_of_each_format_is_finished(stack, tmp_path, dump):
    restore(stack, tmp_path, dump)
    newest, *_, oldest = open_ledger().fleet.revisions()
    assert (newest["author"], oldest["author"]) == ("dump", "stack")
    assert (
        tokens.holder_of(open_ledger(), open_ledger().server.client().get("token-for-the-test").decode()).name == "shop"
    )
    params = {"big": 2**63, "none": []}
    assert get_task("succeeded")["result"] == params
    assert reading.events(open_ledger(), "succeeded")[-1]["type"] == "task_ended"
    assert submit_task.delay("echo", params, session_id="talk", idempotency_key="once").id == "succeeded"

    bot = add_agents(stack)
    stack.apply()
    stack.workers("bot")
    assert rolling_out.status(open_ledger(), "tried")["state"] == "running"
    managing.retry(open_ledger(), "failed", "test")
    eventually(lambda: open_ledger().handovers.count() == 2)
    inbox = {row["reason"]: row for row in handovers.page(open_ledger(), 2)[0]}
    decisions.resume(open_ledger(), inbox["approval"]["handover_id"], {}, "test")
    decisions.complete(open_ledger(), inbox["outcome_unknown"]["handover_id"], "paid", "test")
    names = ["failed", "retrying", "running", "delayed", "queued", "handed-over", "paying"]
    assert [stack.wait(name)["result"] for name in names] == [
        {},
        *({"n": n} for n in range(1, 5)),
        {"cents": 5},
        "paid",
    ]
    assert len(bot.calls) == 6

    submit_task.delay("echo", session_id="talk").get(timeout=30)
    assert (bot.calls[-1]["context"]["state"], len(bot.calls[-1]["context"]["messages"])) == ({"name": "北京"}, 2)


@pytest.mark.parametrize("dump", DUMPS[1:], ids=lambda path: path.stem)
def test_checkpoints_waits_files_and_the_archive_open(stack, tmp_path, dump):
    restore(stack, tmp_path, dump)
    start_clerk(stack)
    waking.answer(open_ledger(), "asking", "A-1", "test")
    for task in (get_task("archived"), stack.wait("asking")):
        assert task["result"] == [1, "A-1", "early", "a scan", NOTES]
        assert (task["tenant"], task["usage"]["cost_usd"]) == ("acme", 0.25)
    assert [event["data"] for event in submit_task.AsyncResult("asking").stream(30) if "data" in event][-1] == "drafted"
