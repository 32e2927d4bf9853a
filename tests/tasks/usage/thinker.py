import asyncio
import os

from anthropic import Anthropic
from openai import AsyncOpenAI, OpenAI

import reach

KEY = "sk-0123456789abcdef"


def asking(text):
    return {"model": "mine", "messages": [{"role": "user", "content": text}]}


class Thinker(reach.Agent):
    name = "thinker"
    retry_policy = {"max_retries": 2, "backoff_base_ms": 10}
    circuit_breaker = {"failure_threshold": 1000}
    attempts_per_process = 4

    def __init__(self):
        url = os.environ["REACH_AGENT_MODEL_URL"]
        self.openai = OpenAI(base_url=f"{url}v1", api_key=KEY, http_client=reach.model_client(stream=True))
        self.quiet = AsyncOpenAI(base_url=f"{url}v1", api_key=KEY, http_client=reach.async_model_client())
        self.anthropic = Anthropic(base_url=url, api_key=KEY, http_client=reach.model_client())

    def ask(self, text):
        return self.openai.chat.completions.create(**asking(text)).choices[0].message.content

    @reach.tool()
    def numbers(self) -> list:
        return [self.ask("go"), int(self.ask("go"))]

    @reach.tool()
    def claude(self) -> list:
        return [self.anthropic.messages.create(**asking(each), max_tokens=9).content[0].text for each in "ab"]

    @reach.tool()
    def napping(self, ctx: reach.Context) -> str:
        text = self.ask("go")
        ctx.sleep(0.01)
        return text

    @reach.tool()
    def streaming(self, ctx: reach.Context) -> str:
        text = ""
        with self.openai.chat.completions.create(**asking("go"), stream=True) as chunks:
            for chunk in chunks:
                text += chunk.choices[0].delta.content or ""
                if chunk.choices[0].finish_reason:
                    break
        ctx.sleep(0.01)
        return text

    @reach.tool()
    async def branching(self, ctx: reach.Context) -> str:
        async def nap():
            await asyncio.sleep(0.1)
            ctx.sleep(0.01)

        answer, _ = await asyncio.gather(self.quiet.chat.completions.create(**asking("go")), nap())
        return answer.choices[0].message.content

    @reach.tool()
    async def responding(self, ctx: reach.Context) -> list:
        async def respond(text):
            events = await self.quiet.responses.create(
                model="mine", input=text, stream=True, prompt_cache_key=os.urandom(4).hex()
            )
            return "".join([event.delta async for event in events if event.type == "response.output_text.delta"])

        async with asyncio.TaskGroup() as group:
            both = [group.create_task(respond(text)) for text in ("one two", "three four")]
        ctx.sleep(0.01)
        return [each.result() for each in both]

    @reach.tool()
    async def responding_twice(self) -> list:
        return [(await self.quiet.responses.create(model="mine", input=text)).output_text for text in "ab"]


class Limited(Thinker):
    quota, attempts_per_process = "vendor", 1
