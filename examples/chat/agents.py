import asyncio

from reach import Agent, Context, tool


async def model(text: str, earlier: int):
    """Stands in for a language model, and gives its answer a word at a time."""
    answer = (
        f"You wrote “{text}”, which is message {earlier + 1} of our chat. I am no model, but I write like one: a word "
        "at a time, and each goes to your browser as I write it. Kill my worker before I finish, and you will see "
        "this answer vanish and start again, with nothing lost and nothing said twice."
    )
    for word in answer.split(" "):
        await asyncio.sleep(0.08)
        yield f"{word} "


class Chat(Agent):
    name = "chat-bot"
    attempts_per_process = 200

    @tool(name="chat.reply", description="Answer a message")
    async def reply(self, text: str, ctx: Context) -> str:
        words = []
        async for word in model(text, len(ctx.messages) // 2):
            ctx.stream(word)
            words.append(word)
        return "".join(words)
