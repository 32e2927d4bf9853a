"""A stdio MCP server with no SDK, as careless as real ones: it prints a banner, and its child ignores signals."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

IMAGE = {"type": "image", "data": "cG5n", "mimeType": "image/png"}
READS = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
WIDTH = {"type": "object", "properties": {"width": {"type": "integer"}}, "additionalProperties": False}
TOOLS = [
    {"name": "about", **READS},
    {"name": "give", **READS},
    {"name": "write", **READS},
    {"name": "draw", **READS, "outputSchema": WIDTH},
    {"name": "hang", **READS},
    {"name": "stumble", **READS},
    {"name": "pay", "inputSchema": {"type": "object"}},
]


def call(name, arguments):
    if name in ("stumble", "pay"):
        with (calls := Path(f"{name}.calls")).open("a") as file:
            file.write("x")
        if calls.read_text() == "x":
            os._exit(3)
    time.sleep(600 if name == "hang" else (arguments or {}).get("sleep_s", 0))
    if name == "write":
        return {"content": [{"type": "text", "text": "x" * arguments["size"] + "\ud83d"}]}
    if name == "draw":
        return {"structuredContent": {"width": 1}, "content": [{"type": "text", "text": '{"width": 1}'}, IMAGE]}
    about = {"pid": os.getpid(), "child": child.pid, "environment": dict(os.environ)}
    return arguments if name == "give" else {"structuredContent": about}


child = subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 120"], stdin=subprocess.DEVNULL)
print("Listening on stdio", flush=True)
for message in map(json.loads, sys.stdin):
    match message["method"]:
        case "initialize":
            info = {"name": "careless", "version": "1"}
            result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
        case "tools/list":
            result = {"tools": TOOLS}
        case "tools/call":
            result = call(message["params"]["name"], message["params"].get("arguments"))
        case _:
            continue
    print(json.dumps({"result": result, "jsonrpc": "2.0", "id": message["id"]}), flush=True)
