"""A file lasts as long as a task in either store names it."""

import shutil

import pytest

from reach import File, ReachError, submit_task
from reach.testing import Stack, eventually
from reach_routing.fleet.access import Caller
from reach_routing.workflows.submissions import Submission
from reach_tasks.files import contents
from reach_tasks.fleet import pausing
from reach_tasks.lifecycle import decisions, file_erasure, file_rights, file_store_claim, handovers, managing, reruns
from reach_tasks.lifecycle.submit import submit
from reach_tasks.lifecycle.task_record import Origin
from reach_tasks.reports.doctor import diagnose


def test_a_file_goes_when_its_task_expires(reach_stack):
    stack = reach_stack
    stack.configure(files_url=stack.folder / "files", keep_succeeded_s=1)
    stack.agent("echo", "echo")
    stack.start()
    doc, unnamed = File.upload(b"brief"), File.upload(b"unnamed")
    submit_task.delay("echo", {"doc": doc})
    eventually(lambda: not contents.find(doc.id), 90)
    assert unnamed.read() == b"unnamed"


def test_another_fleet_erases_nothing(tmp_path):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        with Stack(tmp_path / name) as stack:
            stack.configure(files_url=tmp_path / "files")
            stack.agent("echo", "echo")
            stack.apply()
            if name == "first":
                submit_task.delay("echo", {"doc": (doc := File.upload(b"kept"))})
            file_erasure.erase_unused(stack.ledger)
            [finding] = [each for each in diagnose(stack.ledger) if each["subject"] == "files"]
            assert doc.read() == b"kept" and finding["level"] == ("ok" if name == "first" else "warning")


def test_an_archived_tasks_file_outlives_redis(reach_stack):
    stack, shop = reach_stack, Caller(name="shop", role="producer")
    archive_url = f"sqlite:///{stack.folder / 'tasks.db'}"
    stack.configure(files_url=stack.folder / "files", archive_url=archive_url)
    doc = File.upload(b"kept")
    stack.agent("echo", "echo")
    running = [*stack.start(), stack.control()]
    steps = [{"id": "a", "capability": "echo", "approval": True}]
    task_id = submit(stack.ledger, Submission.of({"steps": steps}), Origin(shop))
    stack.wait(task_id, "NEED_HANDOVER")
    [waiting], _ = handovers.page(stack.ledger, 1)
    decisions.complete(stack.ledger, waiting["handover_id"], doc, "ann")
    eventually(lambda: stack.ledger.history.copy(task_id))
    file_erasure.erase_unused(stack.ledger)

    for process in (*running, stack.redis):
        stack.kill(process)
    shutil.rmtree(stack.folder / "redis")
    stack.start_redis()
    stack.configure(archive_url="")
    file_erasure.erase_unused(stack.ledger)
    stack.configure(archive_url=archive_url)
    stack.start()
    stack.control()
    later = submit_task.delay("echo", {})
    eventually(lambda: stack.ledger.history.copy(later.id))
    assert file_store_claim.is_ours(stack.ledger)
    file_erasure.erase_unused(stack.ledger)
    stack.configure(archive_url="")
    file_erasure.erase_unused(stack.ledger)
    stack.configure(archive_url=archive_url)
    assert file_rights.readable(stack.ledger, doc.id, shop) and doc.read() == b"kept"

    managing.delete(stack.ledger, task_id)
    with pytest.raises(ReachError, match="file_not_found"):
        doc.read()


def test_a_rerun_keeps_its_files(reach_stack):
    stack = reach_stack
    stack.configure(files_url=stack.folder / "files")
    stack.agent("echo", "echo")
    stack.start()
    fixed = {"fixed": File.upload(b"in a step")}
    steps = [{"id": "a", "capability": "echo", "params": fixed, "inputs": {"doc": "params.doc"}}]
    first = submit_task.delay(params={"doc": File.upload(b"again")}, steps=steps).get(60)["task_id"]
    pausing.set_paused(stack.ledger, "echo", True)
    second = reruns.rerun(stack.ledger, first)["task_id"]
    managing.delete(stack.ledger, first)
    pausing.set_paused(stack.ledger, "echo", False)
    result = stack.wait(second)["result"]
    assert [File(result[name]).read() for name in ("doc", "fixed")] == [b"again", b"in a step"]

    stack.apply(tenants={"default": {"budget": {"usd": 0, "per": "day"}}})
    with pytest.raises(ReachError, match="budget_exceeded"):
        reruns.rerun(stack.ledger, second)
