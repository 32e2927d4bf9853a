import asyncio
import os

import httpx2
from anthropic import Anthropic
from openai import AsyncOpenAI, OpenAI

import reach

KEY = "sk-0123456789abcdef"

OTHER_APIS = {
    "embeddings": lambda sdk: sdk.embeddings.create(model="text-embedding-3-small", input="a", encoding_format="float"),
    "completions": lambda sdk: list(sdk.completions.create(model="mine", prompt="a", stream=True)),
    "images": lambda sdk: list(sdk.images.generate(model="mine", prompt="a", stream=True)),
    "transcriptions": lambda sdk: sdk.audio.transcriptions.create(model="whisper-1", file=("a.wav", b"RIFF")),
    "speech": lambda sdk: sdk.audio.speech.create(model="tts-1", voice="alloy", input="a" * 1000).text,
    "input_tokens": lambda sdk: sdk.responses.input_tokens.count(model="mine", input="a"),
    "fetched twice": lambda sdk: [sdk.responses.retrieve("r") for _ in range(2)],
}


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

    @reach.tool()
    def other_api(self, path: str, content_type: str, answer: str) -> str:
        """The server is played here, since these requests are not all JSON POSTs."""
        reply = {"headers": {"Content-Type": content_type}, "content": answer}
        transport = httpx2.MockTransport(lambda _: httpx2.Response(200, **reply))
        sdk = OpenAI(api_key=KEY, http_client=reach.model_client(transport=transport))
        return str(OTHER_APIS[path](sdk))

    @reach.tool()
    async def embedding_twice(self) -> None:
        for text in "ab":
            await self.quiet.embeddings.create(model="mine", input=text, encoding_format="float")


class Limited(Thinker):
    quota, attempts_per_process = "vendor", 1
