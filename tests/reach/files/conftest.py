from pathlib import Path

import httpx
import pytest

from reach.local.supervisor import reach
from reach.testing import Answer, eventually
from tests.reach.gateway.conftest import GatewayStack

HERE = Path(__file__).parent


def remote(call):
    params = call["params"]
    match params.get("do"):
        case "defer":
            return Answer(status=202)
        case "name":
            return {"$file": params["id"]}
        case "upload":
            content = httpx.get(params["doc"]["url"], trust_env=False).content[::-1]
            return httpx.post(f"{call['reply_to']}/files?name=back.txt", content=content, trust_env=False).json()
    return params


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """The same tools in a worker and under `reach serve`; `metadata.via` picks one."""
    with GatewayStack(tmp_path_factory.mktemp("files")) as stack:
        stack.files = stack.folder / "files"
        stack.configure(files_url=stack.files, max_file_bytes=12 * 2**20)
        stack.agent("remote", "remote", remote, may_call=["remote"])
        stack.start()
        stack.gateway()
        stack.shop, stack.rival = stack.holder("shop"), stack.holder("rival")
        token = stack.holder("served", "agent", offers=["*"], may_call=["remote", "receive"]).token
        bare = ["env", "-u", "REACH_REDIS_URL", "-u", "REACH_FILES_URL", f"REACH_TOKEN={token}"]
        stack.run([*bare, *reach("serve", "file_agents:Served")], "serve", HERE)
        stack.python_agent("file_agents:Clerk", 1, HERE)
        eventually(lambda: "served" in stack.ledger.fleet.fresh().cards, 60)
        stack.workers("served")
        routes = [
            {"capability": name, "when": f"metadata.via == '{via}'", "targets": [via]}
            for name in ("shout", "unzip", "thread", "peek", "pass_on", "break_store", "ping")
            for via in ("clerk", "served")
        ]
        stack.apply(routes=routes, circuit_breaker={"failure_threshold": 1000}, retry_policy={"max_retries": 0})
        yield stack
