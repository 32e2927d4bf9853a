"""Changes that may remove agents, and what becomes of the steps that wait for those agents."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from reach_routing.common.errors import ReachError, StoreUnavailable, ignoring
from reach_routing.model.catalog import Catalog
from reach_routing.model.steps import Place, Status, Step
from reach_routing.selection.candidates import Need, candidates
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.fleet import Change, Stored
from reach_tasks.ledger.records import TaskView


def change(
    ledger: Ledger,
    edit: Callable[[Stored, int], Stored],
    author: str,
    action: str,
    *,
    force: bool,
    dry_run: bool = False,
) -> Change:
    """As `ledger.fleet.change`, but without `force` it is refused if a removed agent's waiting steps would fail."""
    moving, failing = Counter[str](), Counter[str]()

    def checked(current: Stored, revision: int) -> Stored:
        after = edit(current, revision)
        catalog = Catalog(after.fleet)
        moving.clear()
        failing.clear()
        for agent_id in sorted({card.agent_id for card in current.fleet.agents} - catalog.cards.keys()):
            for task_id, step_ids in ledger.agents.waiting_steps(agent_id).items():
                with ignoring("task_not_found"):  # deleted since it was listed
                    for task, step in _still_waiting(ledger, agent_id, task_id, step_ids):
                        (moving if _can_move(task, step, catalog) else failing)[agent_id] += 1
        if failing and not (force or dry_run):
            raise _refusal(failing)
        return after

    done = ledger.fleet.change(checked, author, action, dry_run=dry_run)
    return replace(done, moving_steps=moving.total(), failing_steps=failing.total())


def _still_waiting(ledger: Ledger, agent_id: str, task_id: str, step_ids: list[str]) -> Iterator[tuple[TaskView, Step]]:
    progress, steps = ledger.tasks.with_steps(task_id, step_ids)
    for step in steps:
        if step.agent == agent_id and (step.place in (Place.QUEUED, Place.HELD) or step.status == Status.RETRYING):
            yield progress.task, step


def _can_move(task: TaskView, step: Step, catalog: Catalog) -> bool:
    try:
        candidates(catalog, Need.of(task, step))
    except StoreUnavailable:
        raise
    except ReachError:
        return False
    return True


def _refusal(failing: Counter[str]) -> ReachError:
    counts = ", ".join(f"{count} for {agent_id}" for agent_id, count in failing.most_common(10))
    cause = f"{failing.total()} waiting step{'s' * (failing.total() > 1)} would fail, with no other agent to go to"
    advice = 'Let them finish, or add a provider; to fail them, use --force (over HTTP, "force": true)'
    return ReachError("agent_in_use", f"{cause} ({counts}). Nothing was changed. {advice}")
