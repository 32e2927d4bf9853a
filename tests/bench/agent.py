"""The HTTP agent that every system calls. `/0` answers at once, `/0.2` after 0.2 s."""

import asyncio
import re
import sys
from contextlib import suppress

BODY = b'{"result": {"temperature": 21}}'
REPLY = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (len(BODY), BODY)


async def serve(reader, writer):
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            if seconds := float(head.split()[1][1:]):
                await asyncio.sleep(seconds)
            writer.write(REPLY)


async def main(port):
    await (await asyncio.start_server(serve, "127.0.0.1", port, backlog=4096)).serve_forever()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
