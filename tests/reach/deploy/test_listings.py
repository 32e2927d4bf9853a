"""A deployment's routes may name what an MCP server lists."""

import json

from tests.reach.deploy.test_files import read
from tests.tasks.protocols.rig import Server


def test_the_list_goes_into_the_deployment_and_a_silent_server_is_named(stack, cli):
    server = Server(stack, "mcp")
    card = {"agent_id": "tools", "protocol": "mcp", "endpoint": f"{server.url}/mcp"}

    def write(**more):
        fleet = {"agents": [card | more], "routes": [{"capability": "echo", "targets": ["tools"]}]}
        (cli.folder / "reach.yaml").write_text(json.dumps(fleet))

    write()
    cli("deploy", "compose")
    assert "remote_name: getWeather" in str(read(cli.folder / "deploy/compose.yaml"))

    server.stop()
    said = cli("deploy", "compose", status=2).stderr
    assert "routes[0]" in said and server.url in said and "under the card's `capabilities`" in said
    write(capabilities=["echo"])
    cli("deploy", "compose")
