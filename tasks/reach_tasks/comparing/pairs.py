"""Moving a comparison on: finished copies go to the judge, and finished pairs are counted."""

from typing import get_args

from reach_routing.common.errors import ReachError, StoreUnavailable, ignoring
from reach_routing.common.payload import Object
from reach_routing.model.plans import MAIN
from reach_routing.rollouts.comparison import Comparison, Pair, Verdict, is_same
from reach_tasks.comparing import copies
from reach_tasks.ledger import Ledger
from reach_tasks.lifecycle.copy_erasure import erase_copy, judge_of


def advance(ledger: Ledger, comparison: Comparison) -> int:
    """Returns how many pairs are still open. Several processes may run this at once; each pair is counted once."""
    pairs = ledger.comparisons.open_pairs(comparison.id)
    to_judge: list[Pair] = []
    closed: list[Pair] = []
    needless: list[Pair] = []
    dropped = 0
    for pair in pairs:
        was_with_judge = pair.candidate_is
        try:
            verdict = (
                _judges_verdict(ledger, comparison, pair) if was_with_judge else _verdict(ledger, comparison, pair)
            )
        except StoreUnavailable:
            raise
        except ReachError:  # it never ran, or its task has been deleted
            verdict, pair.candidate = "failed", None
        if verdict:
            closed.append(pair)
            dropped += pair.candidate is None
            if not (pair.candidate and comparison.add(pair, pair.candidate, verdict)):
                needless.append(pair)
        elif pair.candidate_is and not was_with_judge:
            to_judge.append(pair)
    if (to_judge or closed) and ledger.comparisons.save(comparison, to_judge, closed):
        if dropped:
            ledger.comparisons.count_dropped(comparison.id, dropped)
        for pair in needless:
            erase_copy(ledger, pair.task_id, pair.copy_id)
    return len(pairs) - len(closed)


def _verdict(ledger: Ledger, comparison: Comparison, pair: Pair) -> Verdict | None:
    if pair.candidate:  # its schema refused the params
        return "failed"
    if not (copy := ledger.tasks.open(pair.copy_id)).state.is_final:
        return None
    pair.candidate = copies.answer_of(copy, comparison.candidate_id)
    ours, theirs = copy.text(f"result:{MAIN}"), copy.text("incumbent")
    if ours is None or theirs is None:
        return "failed"
    if is_same(ours, theirs):
        return "same"
    if not comparison.judge:
        return "differs"
    pair.candidate_is = comparison.next_position()
    return None


def _judges_verdict(ledger: Ledger, comparison: Comparison, pair: Pair) -> Verdict | None:
    """Asks the judge if need be, and returns None until it answers. A failure or a bad answer gives `differs`."""
    with ignoring("task_not_found"):
        task = ledger.tasks.open(judge_of(pair.copy_id))
        return pair.judged(task.result(MAIN)) if task.state.is_final else None
    try:
        copies.ask_judge(ledger, comparison.judge or "", pair)
    except StoreUnavailable:
        raise
    except ReachError:
        return "differs"
    return None


def close(ledger: Ledger, comparison_id: str) -> None:
    """Stops the copies that are still under way."""
    while comparison := ledger.comparisons.read(comparison_id):
        comparison.is_over, pairs = True, ledger.comparisons.open_pairs(comparison_id)
        if ledger.comparisons.save(comparison, closed=pairs):
            for pair in pairs:
                erase_copy(ledger, pair.task_id, pair.copy_id)
            return


def summaries(ledger: Ledger) -> list[Object]:
    return [ledger.comparisons.summary(each) for each in ledger.comparisons.latest()]


def report(ledger: Ledger, comparison_id: str, most_pairs: int | None = None) -> Object:
    """The comparison's summary, with the pairs that differ, the candidate's worst first."""
    if (comparison := ledger.comparisons.read(comparison_id)) is None:
        raise ReachError("not_found", f"there is no comparison {comparison_id[:100]!r}")
    pairs = sorted(comparison.shown, key=lambda pair: get_args(Verdict).index(pair.verdict))[:most_pairs]
    shown = [each for pair in pairs if (each := copies.shown(ledger, pair))]
    return ledger.comparisons.summary(comparison) | {"pairs": shown}
