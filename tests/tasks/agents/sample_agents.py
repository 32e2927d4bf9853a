import asyncio
import contextvars
import ctypes
import multiprocessing
import os
import time
from datetime import date
from decimal import Decimal
from typing import Annotated

import httpx
from pydantic import AfterValidator, BaseModel, RootModel, Strict

from reach import Agent, Context, Final, NeedHandover, Retryable, Throttled, tool

user = contextvars.ContextVar("user", default=None)


class Stay(BaseModel):
    city: str
    starts: date


class Score(BaseModel):
    ratio: float = 0
    details: dict = {}


class Sample(Agent):
    name = "sample"
    version = "1.10"
    retry_policy = {"max_retries": 1, "backoff_base_ms": 10}
    circuit_breaker = {"failure_threshold": 1000}

    def __init__(self):
        self.calls = 0

    @tool(name="stay.extend")
    def extend(self, stay: Stay, schema: int = 1) -> Stay:
        """Move a stay by some days."""
        return Stay(city=stay.city, starts=date.fromordinal(stay.starts.toordinal() + schema))

    @tool
    async def count(self, name: str, ctx: Context) -> dict:
        await asyncio.sleep(0)
        self.calls += 1
        left_over = user.get()
        user.set(name)
        ctx.progress({"calls": self.calls})
        return {"calls": self.calls, "left_over": left_over, "loop": id(asyncio.get_running_loop())}

    @tool
    def cut_short(self) -> Stay:
        return Stay.model_construct(city="Oslo \ud83d", starts=date(2027, 1, 2))

    @tool
    def throttle(self, how: str, ctx: Context) -> int:
        if ctx.attempt > 3:
            return ctx.attempt
        if how == "own":
            raise Throttled(retry_after=0.2)
        response = httpx.Response(429, headers={"Retry-After": "0.2"}, request=httpx.Request("GET", "http://model"))
        try:
            response.raise_for_status()
        except httpx.HTTPStatusError as error:
            raise RuntimeError("the model failed") from error

    @tool(at_most_once=True)
    def throttle_once(self, how: str, ctx: Context) -> int:
        return self.throttle(how, ctx)

    @tool
    def fail(self, how: str) -> dict:
        if how == "nan":
            return {"ratio": [float("nan")]}
        if how == "object":
            return {"when": object()}
        if how == "cancelled":
            raise asyncio.CancelledError
        raise {"retryable": Retryable, "final": Final, "person": NeedHandover, "bug": KeyError}[how]("card 4111")

    @tool
    def score(self, field: str) -> Score:
        return Score(ratio=float("nan")) if field == "ratio" else Score(details={"ratio": float("nan")})

    @tool
    def price(self, day: Annotated[date, Strict()], /) -> Decimal:
        return Decimal(f"{day.day}.50")

    @tool
    def tags(self) -> RootModel[list[str]]:
        return RootModel[list[str]](["a"])

    @tool
    def by_year(self) -> dict[int, str]:
        return {2027: "a"}

    @tool(at_most_once=True)
    def look_up(self, card: Annotated[str, AfterValidator(lambda card: {}[card])]) -> None: ...

    @tool
    def spoil_the_state(self, ctx: Context) -> None:
        ctx.state = None

    @tool(fallback="cached")
    def live(self, city: str, fresh: bool = True) -> str:
        raise Retryable("down")

    @tool
    def cached(self, city: str) -> str:
        return f"yesterday in {city}"

    @tool(timeout_ms=300)
    def hang(self) -> None:
        time.sleep(600)

    @tool
    def hang_in_a_fork(self, ctx: Context) -> None:
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,))
        child.start()
        ctx.progress(child.pid)
        child.join()

    @tool(timeout_ms=10_000, retry_policy={"max_retries": 0})
    def end_a_fork(self) -> int | None:
        with multiprocessing.get_context("fork").Pool(1) as pool:  # leaving it terminates the child
            pool.apply(abs, (1,))
            pool.apply_async(time.sleep, (600,))
            time.sleep(0.1)
        return len(multiprocessing.active_children())

    @tool
    def crash(self) -> None:
        os._exit(1)

    @tool
    def hog(self, seconds: int) -> int:
        """Holds the interpreter lock throughout."""
        return ctypes.PyDLL(None).sleep(seconds)


class Broken(Agent):
    name = "broken"

    def __init__(self):
        raise FileNotFoundError("model.onnx")

    @tool
    def never(self) -> None: ...


class Mistyped(Agent):
    name = "mistyped"

    @tool(timeout_sm=5)
    def never(self) -> None: ...


class NearMiss(Agent):
    name = "near-miss"
    max_concurency = 1

    @tool
    def work(self) -> None: ...
