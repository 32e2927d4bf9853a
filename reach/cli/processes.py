"""Commands that run something until it is stopped."""

from pathlib import Path
from typing import Annotated

import typer

from reach.cli.options import Agents, Concurrency, flag

app = typer.Typer()
PANEL = "Run"
Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=1, max=65535)]


@app.command(rich_help_panel=PANEL)
def demo() -> None:
    """Watch real tasks survive a broken agent and a killed worker, in a temporary stack."""
    from reach.demo import run

    run()


@app.command(rich_help_panel=PANEL)
def up(
    agents: Agents = None,
    file: Annotated[Path | None, typer.Option("--file", "-f", help="Default: reach.yaml, if there is one.")] = None,
    concurrency: Concurrency = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="The gateway's. Default: 8787, if free.")] = None,
    flower_port: Annotated[int | None, typer.Option(min=1, max=65535, help="Default: 5555, if free.")] = None,
    reload: Annotated[bool, flag("--reload", "Follow edits to the agents' code and the fleet file.")] = False,
) -> None:
    """Run the local stack: Redis, a pool per agent, the gateway and Flower."""
    from reach.local.up import Options, run

    run(agents or [], file, Options(concurrency, port, flower_port, reload))


@app.command(rich_help_panel=PANEL)
def worker(
    target: Annotated[str | None, typer.Argument(metavar="module:AgentClass", help="A Python agent to serve.")] = None,
    agent: Annotated[list[str] | None, typer.Option(help="Serve this remote agent's queue; may be repeated.")] = None,
    control: Annotated[bool, flag("--control", "Serve free text, webhooks and tasks sent by name.")] = False,
    mcp: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="Start this stdio MCP server, and serve its tools as --agent.")
    ] = None,
    env: Annotated[
        list[str] | None, typer.Option(metavar="NAME[=VALUE]", help="A variable for that server; may be repeated.")
    ] = None,
    concurrency: Concurrency = None,
    every_remote: Annotated[bool, typer.Option("--every-remote", hidden=True)] = False,
) -> None:
    """Run a pool for each agent named; with none, the control pool and one for every remote agent."""
    from reach.local import pools
    from reach_routing.model.cards import CONTROL

    if "" in (target, *(agent or ())):
        raise typer.BadParameter("the agent's name is empty")
    if target and (agent or control):
        raise typer.BadParameter("a Python agent has a worker of its own: give module:AgentClass alone")
    if env and mcp is None:
        raise typer.BadParameter("--env is for the server that --mcp starts")
    if mcp is not None:
        if not agent or len(agent) > 1 or control:
            raise typer.BadParameter("a stdio MCP server has a worker of its own: give --mcp with one --agent ID")
        from reach.local import stdio_server

        stdio_server.run(agent[0], mcp, env or [], concurrency)
    elif target:
        pools.run_python_agent(target, concurrency)
    elif agent or control or every_remote:
        pools.run_pools([*(agent or ()), *[CONTROL.agent_id] * control], concurrency, every_remote=every_remote)
    else:
        pools.run_every_pool(concurrency)


@app.command(rich_help_panel=PANEL)
def gateway(host: Host = "127.0.0.1", port: Port = 8787) -> None:
    """Serve the HTTP API."""
    from reach.gateway import run

    run(host, port)


@app.command(rich_help_panel=PANEL)
def flower(host: Host = "127.0.0.1", port: Port = 5555) -> None:
    """Serve Flower, behind the password in REACH_FLOWER_PASSWORD or a new one."""
    from reach.local.flower import run

    run(host, port)


@app.command(rich_help_panel=PANEL)
def serve(
    target: Annotated[str, typer.Argument(metavar="module:AgentClass")],
    gateway: Annotated[str | None, typer.Option(help="Default: REACH_PUBLIC_URL.")] = None,
    host: Host = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="Default: any free one.")] = 0,
    url: Annotated[
        str | None, typer.Option(help="Where workers reach this agent, if not at its host and port.")
    ] = None,
) -> None:
    """Run a Python agent as an HTTP agent, which needs no Redis. It registers with REACH_TOKEN."""
    from reach.serve import run

    run(target, gateway, host, port, url)
