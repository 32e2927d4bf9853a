"""The demo's Python agent, which stands in for a slow model that costs money."""

import time
from pathlib import Path

from reach import Agent, Context, tool

MODEL_CALLS = "model-calls"
_SENTENCES = ("Pack a coat for Oslo.", "Rome needs only sunglasses.", "In Lima, expect a grey sky and no rain.")


class Writer(Agent):
    name = "writer"

    @tool(name="trip.advise")
    def advise(self, ctx: Context) -> str:
        return "".join(ctx.checkpoint("sentence", _ask_model, each, ctx) for each in _SENTENCES).strip()


def _ask_model(sentence: str, ctx: Context) -> str:
    with Path(MODEL_CALLS).open("a") as calls:
        print(sentence, file=calls)
    for word in sentence.split():
        ctx.stream(f"{word} ")
        time.sleep(0.07)
    return f"{sentence} "
