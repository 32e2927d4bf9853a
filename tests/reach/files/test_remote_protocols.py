"""MCP tools and A2A agents fetch a file, and upload one."""

import sys
from pathlib import Path

from reach import File, submit_task
from reach.local.listening import free_port, is_open
from reach.local.supervisor import reach
from reach.testing import eventually


def test_each_protocol_takes_a_file_and_gives_one(reach_stack):
    stack, ports = reach_stack, {name: free_port() for name in ("mcp", "a2a", "old")}
    stack.configure(files_url=stack.folder / "files")
    for name, port in ports.items():
        stack.run([sys.executable, str(Path(__file__).with_name("servers.py")), name, str(port)], name)
    stack.gateway()
    eventually(lambda: all(map(is_open, ports.values())), 90)
    cards = [{"agent_id": name, "protocol": "a2a", "endpoint": f"http://127.0.0.1:{ports[name]}"} for name in ports]
    cards[0] |= {"protocol": "mcp", "endpoint": f"{cards[0]['endpoint']}/mcp"}
    stack.apply(agents=cards)
    stack.run(reach("worker"))
    for name in ports:
        made = submit_task.delay(name, {"doc": File.upload(b"hello", "note.txt")}).get(90)["result"]["made"]
        assert File(made).read() == b"olleh" and made["size"] == 5
