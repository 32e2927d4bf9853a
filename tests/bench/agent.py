"""The HTTP agent that every system calls. `/0` answers at once, `/0.2` after 0.2 s, and `/echo` with its params.

`/stream/50/10` sends 50 chunks a second for 10 s. `/tally` counts the calls that were made to wait.
"""

import asyncio
import json
import re
import sys
import time
from collections import Counter
from contextlib import suppress

import uvloop

keys, at_once = Counter(), {"now": 0, "most": 0}


def reply(content):
    body = json.dumps(content).encode()
    return b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


RESULT = {"result": {"temperature": 21}}
REPLY = reply(RESULT)


async def answer(head, body):
    path = head.split()[1][1:]
    if path == b"echo":
        return reply({"result": json.loads(body)["params"]})
    if path == b"shout":  # as large as its params, and different
        return reply({"result": json.loads(body)["params"]["text"].upper()})
    if path == b"tally":
        return reply({"calls": keys.total(), "different": len(keys), "most_at_once": at_once["most"]})
    if seconds := float(path):
        keys.update(re.findall(rb"(?i)idempotency-key: (\S+)", head))
        at_once["now"] += 1
        at_once["most"] = max(at_once.values())
        await asyncio.sleep(seconds)
        at_once["now"] -= 1
    return REPLY


async def serve(reader, writer):
    with suppress(asyncio.IncompleteReadError, ConnectionError, RuntimeError):  # its caller has hung up
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            if (path := head.split()[1]).startswith(b"/stream/"):
                return await stream(writer, *map(int, path.split(b"/")[2:]))
            writer.write(await answer(head, body))


async def stream(writer, chunks_a_second, seconds):
    writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n")
    began = time.time()
    for number in range(chunks_a_second * seconds):
        await asyncio.sleep(began + number / chunks_a_second - time.time())
        writer.write(b"event: chunk\ndata: %f\n\n" % time.time())
    writer.write(b"event: reply\ndata: %s\n\n" % json.dumps(RESULT).encode())
    writer.close()


async def main(port):
    await (await asyncio.start_server(serve, "127.0.0.1", port, backlog=4096)).serve_forever()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1])))
