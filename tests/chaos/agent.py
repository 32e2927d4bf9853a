"""The campaign's agent. It fails now and then, and keeps its own journal of every call."""

import asyncio
import itertools
import json
import random
import re
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from tests.chaos.jobs import PAYMENT

#: `refuse` says that it did nothing. `drop` does the work, and hangs up without a word.
_MOODS = {"answer": 97, "refuse": 2, "drop": 1}


class Agent:
    def __init__(self, journal, seed, moody):
        self.journal, self.seed, self.moody = journal, seed, moody
        self.serials, self.calls, self.paid = itertools.count(), Counter(), set()

    async def serve(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                call = json.loads(await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1])))
                reply = {"paid": call["paid"] in self.paid} if "paid" in call else await self.work(call)
                if reply is None:
                    break
                body = json.dumps(reply).encode()
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        writer.close()

    async def work(self, call):
        job, step, serial, began = call["params"]["job"], call["step_id"], next(self.serials), time.time()
        self.calls[job, step] += 1
        dice = random.Random(f"{self.seed} {job} {step} {self.calls[job, step]}")
        [mood] = dice.choices(list(_MOODS), list(_MOODS.values())) if self.moody else ["answer"]
        if step == PAYMENT and mood != "refuse":
            self.paid.add(job)
        await asyncio.sleep(0.4 if dice.random() < (0.5 if step == PAYMENT else 0.05) else 0.01)
        saw = call.get("context", {}).get("upstream", {})
        record = {"job": job, "step": step, "serial": serial, "began": began, "ended": time.time()}
        print(json.dumps(record | {"mood": mood, "saw": saw}), file=self.journal, flush=True)
        return {"answer": {"result": serial}, "refuse": {"status": "failed_retryable"}}.get(mood)


async def main(port, path, seed, moods):
    with Path(path).open("a") as journal:
        agent = Agent(journal, seed, moods == "moody")
        await (await asyncio.start_server(agent.serve, "127.0.0.1", port, backlog=4096)).serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
