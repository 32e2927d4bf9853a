"""The files that a submission names. They are held before the task is stored, so that none is erased under it."""

from contextlib import suppress

from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_routing.common.payload import encode
from reach_routing.workflows.submissions import Submission
from reach_tasks.files import holds, references
from reach_tasks.files.holds import Holder
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.records import TaskView
from reach_tasks.lifecycle import file_rights
from reach_tasks.lifecycle.task_record import Origin
from reach_tasks.settings import settings

_FIELDS = ("params", "steps")


def names_files(submission: Submission, params: str) -> bool:
    return references.may_be_in(params) or bool(submission.steps and references.found_in(submission.steps))


def without_urls(submission: Submission) -> Submission:
    """Strips the download URLs, which differ for each attempt, so that a repeated call has the same fingerprint."""
    given = {name: getattr(submission, name) for name in (*_FIELDS, "metadata")}
    return submission.model_copy(update=references.without_urls(given)) if references.found_in(given) else submission


class SubmittedFiles:
    def __init__(self, ledger: Ledger, submission: Submission, origin: Origin) -> None:
        """Raises `ReachError` for a file that the caller may not name."""
        self._origin, self._files = origin, file_rights.Files()
        self._task: TaskView | None = None
        if parent := origin.parent:
            allows = file_rights.of_step(parent.task, parent.step, origin.caller.name)
        else:
            allows = file_rights.of_caller(ledger, origin.caller)
        for name in _FIELDS:
            encode(getattr(submission, name), name, settings())
            self._files |= file_rights.named(getattr(submission, name), name, allows)
        #: With each reference filled in from its file's record.
        self.submission = submission.model_copy(
            update={name: references.completed(getattr(submission, name), self._files) for name in _FIELDS}
        )

    def hold(self, task: TaskView) -> None:
        if self._task is None:
            self._task = task
            self._hold(task, is_pending=True)

    def settle(self, outcome: str | ReachError | None) -> None:
        """Confirms the pending holds if the task was stored, else releases them. `file_erasure` covers a failure."""
        if (task := self._task) is None or isinstance(outcome, StoreUnavailable):
            return
        with suppress(ReachError):
            if outcome == task.id:
                self._hold(task, is_pending=False)
            elif not task.ledger.history.exists(task.id):
                holder = Holder.task(task.head.owner, task.id)
                for file_id in self._files:
                    if (hold := holder.hold_on(file_id)) and hold.is_pending:
                        holds.release(file_id, holder.key(file_id), hold)

    def _hold(self, task: TaskView, *, is_pending: bool) -> None:
        is_own = not self._origin.parent and task.head.owner == self._origin.caller.owner
        file_rights.hold(task, self._files, for_owner=is_own, is_pending=is_pending)
