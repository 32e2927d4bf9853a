"""Commands about tokens, webhook secrets and sessions."""

import json
from enum import StrEnum
from typing import Annotated, Any

import typer

from reach.cli.options import AsJson
from reach.terminal import emit, say, show_table

app = typer.Typer()
PANEL = "Identity and sessions"
token = typer.Typer(help="Create, list and revoke the gateway's tokens.", no_args_is_help=True)
context = typer.Typer(help="Show or erase a session.", no_args_is_help=True)
app.add_typer(token, name="token", rich_help_panel=PANEL)
app.add_typer(context, name="context", rich_help_panel=PANEL)
Owner = Annotated[
    str | None, typer.Option(help="The token's name, or agent:ID. Needed only if several callers use this session id.")
]
Tenant = Annotated[str | None, typer.Option(help="The tenant that the session's tasks named, if they named one.")]


class Role(StrEnum):
    monitor = "monitor"
    producer = "producer"
    operator = "operator"
    admin = "admin"
    agent = "agent"


@token.command()
def create(
    name: str,
    role: Annotated[Role, typer.Option()],
    may_call: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATTERN", help="Such as 'weather.*'; repeat for more. An agent may list these on its card."
        ),
    ] = None,
    offers: Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="What an agent's card may offer.")] = None,
    tenants: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="The tenants that its tasks may name, such as 'shop-*'.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make a token, and print it this once."""
    from reach_routing.common.errors import Mistake
    from reach_routing.fleet.access import Grant
    from reach_tasks.fleet import tokens
    from reach_tasks.ledger import open_ledger

    def listed(patterns: list[str] | None) -> list[str] | None:
        return patterns and [each.strip() for pattern in patterns for each in pattern.split(",")]

    try:
        patterns = {"may_call": listed(may_call), "offers": listed(offers), "tenants": listed(tenants)}
        grant = Grant.read({"name": name, "role": role.value} | patterns)
    except Mistake as mistake:
        raise typer.BadParameter(str(mistake)) from None
    made = tokens.create(open_ledger(), grant.holder())
    emit(
        made,
        as_json,
        f"token: {made['token']}\nwebhook_secret: {made['webhook_secret']}\nThe token is not stored, so copy it now.",
    )


@token.command("list")
def list_tokens(as_json: AsJson = False) -> None:
    """List who holds a token."""
    from reach_tasks.ledger import open_ledger

    def show(rows: list[dict[str, Any]]) -> None:
        cells = [
            [
                row["name"],
                row["role"],
                "as its card says" if row["role"] == "agent" else ", ".join(row["may_call"]) or None,
                ", ".join(row["offers"] or ()) or None,
                "any" if row["role"] == "admin" else ", ".join(row["tenants"]) or None,
            ]
            for row in rows
        ]
        show_table(
            ["Name", "Role", "May call", "May offer", "May name tenants"],
            cells,
            "No tokens yet: `reach token create NAME --role producer`.",
        )

    emit([holder.model_dump() for holder in open_ledger().tokens.holders()], as_json, show)


@token.command()
def revoke(name: str, as_json: AsJson = False) -> None:
    """End a token at once."""
    from reach_tasks.fleet import tokens
    from reach_tasks.ledger import open_ledger

    tokens.revoke(open_ledger(), name)
    emit({"name": name, "revoked": True}, as_json, f"Revoked {name}.")


@app.command(rich_help_panel=PANEL)
def webhook_secret(as_json: AsJson = False) -> None:
    """Print the secret that signs direct producers' callbacks and handover notices."""
    from reach_tasks.fleet import tokens
    from reach_tasks.ledger import open_ledger

    secret = tokens.webhook_secret(open_ledger())
    emit({"webhook_secret": secret}, as_json, secret)


@context.command()
def dump(session_id: str, owner: Owner = None, tenant: Tenant = None, as_json: AsJson = False) -> None:
    """Print a session's messages, summary and state, private parts included."""
    from reach_tasks.ledger import open_ledger
    from reach_tasks.lifecycle import session_admin

    emit(
        session_admin.dump(open_ledger(), session_id, owner, tenant),
        as_json,
        lambda session: say(json.dumps(session, indent=2, ensure_ascii=False)),
    )


@context.command()
def delete(session_id: str, owner: Owner = None, tenant: Tenant = None, as_json: AsJson = False) -> None:
    """Erase a session."""
    from reach_tasks.ledger import open_ledger
    from reach_tasks.lifecycle import session_admin

    session_admin.delete(open_ledger(), session_id, owner, tenant)
    emit({"session_id": session_id, "deleted": True}, as_json, f"Deleted session {session_id}.")
