"""Folding a session's older turns into its summary. Private turns are never among them."""

from itertools import accumulate

from reach_routing.free_text import prompts
from reach_routing.model import outcomes
from reach_routing.model.outcomes import Kind, Outcome
from reach_routing.policy.sessions import Turn
from reach_tasks.free_text import llm
from reach_tasks.protocols.call import Call

_LONGEST_SUMMARY = 4000


def run(call: Call) -> Outcome:
    session = call.task.ledger.sessions.read(call.params["session"])
    if (older := session.older) and llm.is_configured():
        # Those that do not fit in one prompt come due again.
        older = older[: max(sum(size <= prompts.LONGEST_HISTORY for size in accumulate(map(len, older))), 1)]
        turns = [Turn.model_validate_json(text) for text in older]
        reply = llm.ask(call, prompts.for_summary(session.summary, turns))
        if reply.is_cut_off or not reply.final_text:
            return outcomes.invalid("the model gave no whole summary")
        call.task.ledger.sessions.summarize(call.params["session"], older, reply.final_text[:_LONGEST_SUMMARY])
    return Outcome(Kind.SUCCESS)
