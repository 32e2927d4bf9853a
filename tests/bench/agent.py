"""The HTTP agent that every system calls. `/0` answers at once, `/0.2` after 0.2 s, and `/stream/50/10`
sends 50 chunks a second for 10 s."""

import asyncio
import re
import sys
import time
from contextlib import suppress

BODY = b'{"result": {"temperature": 21}}'
REPLY = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (len(BODY), BODY)


async def serve(reader, writer):
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            if (path := head.split()[1]).startswith(b"/stream/"):
                return await stream(writer, *map(int, path.split(b"/")[2:]))
            if seconds := float(path[1:]):
                await asyncio.sleep(seconds)
            writer.write(REPLY)


async def stream(writer, chunks_a_second, seconds):
    writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n")
    began = time.time()
    for number in range(chunks_a_second * seconds):
        await asyncio.sleep(began + number / chunks_a_second - time.time())
        writer.write(b"event: chunk\ndata: %f\n\n" % time.time())
    writer.write(b"event: reply\ndata: %s\n\n" % BODY)
    writer.close()


async def main(port):
    await (await asyncio.start_server(serve, "127.0.0.1", port, backlog=4096)).serve_forever()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
