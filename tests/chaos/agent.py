"""The campaign's agent. It fails now and then, and keeps its own journal of every call."""

import asyncio
import itertools
import json
import random
import re
import sys
import time
from collections import Counter, deque
from contextlib import suppress
from pathlib import Path

from tests.chaos.jobs import BURST, COST, LIMITED, PAYMENT, PURCHASE, SLEEPER, TOKENS, TURNS

#: `refuse` says that it did nothing. `drop` does the work, and hangs up without a word.
_MOODS = {"answer": 97, "refuse": 2, "drop": 1}
#: The provider takes this many calls a second, and none in the storm that opens each period.
_LIMIT, _STORM_S, _PERIOD_S = 10, 2, 20
RETRY_AFTER_S = 1
_THROTTLED = b"HTTP/1.1 429 Too Many Requests\r\nRetry-After: %d\r\nContent-Length: 0\r\n\r\n" % RETRY_AFTER_S


def _ok(reply):
    body = json.dumps(reply).encode()
    return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


class RateLimit:
    def __init__(self):
        self.first, self.admitted = None, deque([0] * _LIMIT, _LIMIT)

    def admits(self, now):
        self.first = self.first or now
        if (now - self.first) % _PERIOD_S < _STORM_S or now - self.admitted[0] < 1:
            return False
        self.admitted.append(now)
        return True


class Agent:
    def __init__(self, journal, seed, moody):
        self.journal, self.seed, self.moody = journal, seed, moody
        self.serials, self.calls, self.paid = itertools.count(), Counter(), set()
        self.limit = RateLimit()

    async def serve(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                call = json.loads(await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1])))
                reply = _ok({"paid": call["paid"] in self.paid}) if "paid" in call else await self.work(call)
                if reply is None:
                    break
                writer.write(reply)
        writer.close()

    async def work(self, call):
        job, step = call["params"]["job"], call["params"].get("step") or call["step_id"]
        if step == SLEEPER and "reply_to" in call and "waits" not in call:
            return _ok({"status": "suspend", "wait": {"id": "nap", "sleep_ms": 500}})
        serial, began, context = next(self.serials), time.time(), call.get("context", {})
        self.calls[job, step] += 1
        dice = random.Random(f"{self.seed} {job} {step} {self.calls[job, step]}")
        mood = self.mood(job, step, dice)
        if step == PAYMENT and mood != "refuse":
            self.paid.add(job)
        await asyncio.sleep(0.4 if dice.random() < (0.5 if step in (PAYMENT, *TURNS, *BURST) else 0.05) else 0.01)
        record = {"job": job, "step": step, "serial": serial, "began": began, "ended": time.time(), "mood": mood}
        record |= {"saw": context.get("upstream", {}), **call.get("notes", {})}
        usage = {"usage": {"input_tokens": TOKENS, "cost_usd": COST / 1e6}} if step in BURST else {}
        answer, refusal = {"result": serial, **usage}, {"status": "failed_retryable", **usage}
        if step in TURNS:
            record["cart"] = context["state"].get("cart", [])
            answer["state"] = {"cart": [*record["cart"], step]}
        print(json.dumps(record), file=self.journal, flush=True)
        return {"answer": _ok(answer), "refuse": _ok(refusal), "throttle": _THROTTLED}.get(mood)

    def mood(self, job, step, dice):
        if step == LIMITED:
            return "answer" if self.limit.admits(time.time()) else "throttle"
        if step == PURCHASE and job % 2 and self.calls[job, step] == 1:
            return "refuse"  # after the shop has paid
        if step == BURST[0] and self.calls[job, step] == 1:
            return "drop"
        return dice.choices(list(_MOODS), list(_MOODS.values()))[0] if self.moody else "answer"


async def main(port, path, seed, moods):
    with Path(path).open("a") as journal:
        agent = Agent(journal, seed, moods == "moody")
        await (await asyncio.start_server(agent.serve, "127.0.0.1", port, backlog=4096)).serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
