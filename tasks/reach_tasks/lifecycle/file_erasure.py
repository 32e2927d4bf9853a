"""Erasing a file once the last task that held it has gone, or after a day if none ever did."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from reach_routing.common.errors import ReachError, StoreUnavailable, ignoring
from reach_tasks.files import contents, holds
from reach_tasks.files.holds import Hold
from reach_tasks.files.store import open_store
from reach_tasks.ledger import Ledger
from reach_tasks.lifecycle import file_store_claim
from reach_tasks.settings import settings
from reach_tasks.telemetry.logs import log

_UNNAMED_S = 86_400
#: How long a pending hold keeps a file: far longer than a submission takes, or than clocks differ.
_PENDING_S = 3600


def erase_unused(ledger: Ledger) -> None:
    """One pass over every file. A file is kept if Redis or the archive cannot say whether its tasks exist."""
    identity = ledger.sweeps.identity()
    if not file_store_claim.is_ours(ledger):
        return
    open_store().delete_partial_writes(contents.CONTENTS, before=time.time() - _UNNAMED_S)
    for key, written_at in open_store().under(contents.CONTENTS):
        if ledger.sweeps.identity() != identity:  # Redis has been lost since the pass began
            return
        if contents.is_id(file_id := key.partition("/")[2]):
            with ignoring("store_unavailable"):
                _erase_if_unused(ledger, file_id, is_old=time.time() > written_at + _UNNAMED_S)


@contextmanager
def with_its_files(ledger: Ledger, task_id: str) -> Iterator[None]:
    """Wraps the deletion of a task, and then erases its files without waiting for the next pass."""
    trace_id = settings().files_url and ledger.history.open(task_id).head.trace_id
    yield
    try:
        for file_id in holds.files_of_trace(trace_id) if trace_id else ():
            _erase_if_unused(ledger, file_id, is_old=False)
    except ReachError as error:
        log.warning("the task's files will be erased later", task_id=task_id, cause=error.message)


def _erase_if_unused(ledger: Ledger, file_id: str, *, is_old: bool) -> None:
    ended: dict[str, Hold] = {}
    seen, gone = set(), set()
    for key, written_at in holds.on(file_id):
        seen.add((key, written_at))
        if not (hold := holds.read(key)):
            continue
        if hold.task_id not in gone and ledger.history.exists(hold.task_id):
            _release(file_id, ended)
            return
        if hold.is_pending and time.time() < written_at + _PENDING_S:
            return
        gone.add(hold.task_id)
        ended[key] = hold
    if is_old or not all(hold.is_pending for hold in ended.values()):
        _erase(file_id, seen, ended)


def _erase(file_id: str, seen: set[tuple[str, float]], ended: dict[str, Hold]) -> None:
    """Deletes the record, then checks for new holds. A submission does the reverse, so one of them detects a race."""
    store, record = open_store(), contents.find(file_id)
    store.delete(f"{contents.RECORDS}/{file_id}")
    try:
        is_unused = seen.issuperset(holds.on(file_id))
    except StoreUnavailable:
        is_unused = False
    if is_unused:
        store.delete(f"{contents.CONTENTS}/{file_id}")
        _release(file_id, ended)
    elif record:
        contents.write_record(record)


def _release(file_id: str, ended: dict[str, Hold]) -> None:
    for key, hold in ended.items():
        holds.release(file_id, key, hold)
