"""`reach handover`: the inbox of steps that wait for a person."""

import json
from typing import Annotated, Any

import typer

from reach.cli.options import AsJson, Limit, flag, json_object, json_value
from reach.terminal import brief, clock, emit, say, show_table

app = typer.Typer(help="Decide the steps that wait for a person.", no_args_is_help=True)
_UNKNOWN = "The call may have gone through. Find out first: `complete` if it did, `resume` only if it did not."
_STOPPED = "Its task was stopped, so it cannot run again. `complete` it if the call went through, and else `reject` it."
_HAPPENED = "The call has succeeded. `complete` it with a result; only `resume --repeat` makes a second call."
_REPEAT = "This call has not been sent. If it repeats the earlier one, `complete` it with that result."


@app.command("list")
def list_handovers(limit: Limit = None, as_json: AsJson = False) -> None:
    """List open handovers, oldest first."""
    from reach_tasks.ledger import open_ledger
    from reach_tasks.lifecycle import handovers

    most = limit or (None if as_json else 50)
    rows, position = handovers.page(open_ledger(), most or 500)
    while position and most is None:
        more, position = handovers.page(open_ledger(), 500, position)
        rows += more

    def show(rows: list[dict[str, Any]]) -> None:
        cells = [
            [
                row["handover_id"],
                row["reason"],
                row["tenant"],
                row["step_id"],
                clock(row["created_at"]),
                brief(row["params"], 50),
                row["task_id"],
            ]
            for row in rows
        ]
        headings = ["Handover", "Reason", "Tenant", "Step", "Since", "Params", "Task"]
        show_table(headings, cells, "Nothing waits for a person.", spare=["Task", "Tenant"])
        if position:
            say(f"These are the oldest {len(rows)} of {open_ledger().handovers.count()}; --limit shows more.", "dim")

    emit(rows, as_json, show)


@app.command()
def show(handover_id: str, as_json: AsJson = False) -> None:
    """Show a handover, with the input and output of the last three hops."""
    from reach_routing.model.steps import Status
    from reach_tasks.ledger import open_ledger
    from reach_tasks.lifecycle import handovers

    def show_it(handover: dict[str, Any]) -> None:
        say(
            f"{handover['reason']}: step {handover['step_id']} ({handover['capability']}), task {handover['task_id']}",
            "bold",
        )
        if handover["tenant"] != "default":
            say(f"For the tenant {handover['tenant']}")
        if handover["note"] and not any(handover["note"] in hop["causes"] for hop in handover["hops"]):
            say(handover["note"])
        for hop in handover["hops"]:
            say(f"\n{hop['step_id']} at {hop['agent_id'] or 'no agent'}: {hop['status']}", "cyan")
            say(f"  input:  {json.dumps(hop['input'], ensure_ascii=False)}")
            if hop["status"] == Status.SUCCEEDED or hop["output"] is not None:
                say(f"  output: {json.dumps(hop['output'], ensure_ascii=False)}")
            for cause in hop["causes"]:
                say(f"  {cause}", "red")
        say(f"\nParams: {json.dumps(handover['params'], indent=2, ensure_ascii=False)}")
        for call in handover.get("earlier_calls", ()):
            say(f"\nEarlier call {call['task_id']}: {call['status']}", "cyan")
            say(f"  input:  {json.dumps(call['params'], ensure_ascii=False)}")
            say(f"  output: {json.dumps(call['result'], ensure_ascii=False)}")
        if handover["already_happened"]:
            say(f"Result: {json.dumps(handover['result'], indent=2, ensure_ascii=False)}")
        if handover["stopped"]:
            say(f"\n{_STOPPED}\nIts idempotency key is {handover['idempotency_key']}.", "yellow")
        elif handover["already_happened"]:
            say(f"\n{_HAPPENED}", "yellow")
        elif handover["reason"] == "possible_repeat":
            say(f"\n{_REPEAT}", "yellow")
        elif handover["may_have_happened"]:
            say(f"\n{_UNKNOWN}\nIts idempotency key is {handover['idempotency_key']}.", "yellow")
        if handover["expires_at"]:
            say(f"\nUndecided, it is rejected at {clock(handover['expires_at'])}.")
        choices = "complete|reject" if handover["stopped"] else "resume|complete|reject"
        say(f"\nDecide with: reach handover {choices} {handover_id}", "dim")

    emit(handovers.show(open_ledger(), handover_id), as_json, show_it)


@app.command()
def resume(
    handover_id: str,
    params: Annotated[str, typer.Option(metavar="JSON", help="Edits to lay over the params shown.")] = "{}",
    repeat: Annotated[bool, flag("--repeat", "Make an at-most-once call again, although it has succeeded.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run the step with the params shown."""
    from reach_tasks.ledger import open_ledger
    from reach_tasks.lifecycle import decisions
    from reach_tasks.settings import local_author

    task_id = decisions.resume(
        open_ledger(), handover_id, json_object(params, "--params"), local_author(), repeat=repeat
    )
    _report(task_id, "Resumed", as_json)


@app.command()
def complete(handover_id: str, result: Annotated[str, typer.Option(metavar="JSON")], as_json: AsJson = False) -> None:
    """Take this as the step's result, without calling an agent."""
    from reach_tasks.ledger import open_ledger
    from reach_tasks.lifecycle import decisions
    from reach_tasks.settings import local_author

    _report(
        decisions.complete(open_ledger(), handover_id, json_value(result, "--result"), local_author()),
        "Completed",
        as_json,
    )


@app.command()
def reject(handover_id: str, reason: str | None = None, as_json: AsJson = False) -> None:
    """End the task as TERMINATED."""
    from reach_tasks.ledger import open_ledger
    from reach_tasks.lifecycle import decisions
    from reach_tasks.settings import local_author

    _report(decisions.reject(open_ledger(), handover_id, reason, local_author()), "Rejected", as_json)


def _report(task_id: str, verb: str, as_json: bool) -> None:
    from reach_tasks.ledger import open_ledger
    from reach_tasks.lifecycle import reading

    document = reading.get_task(open_ledger(), task_id)
    emit(document, as_json, f"{verb}. Task {task_id} is {document['status']}.")
