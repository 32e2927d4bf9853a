"""Coroutines that ask the same thing at the same time share one answer."""

import asyncio
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeVar

from reach_tasks import event_loop

T = TypeVar("T")


class SingleFlight:
    """For one event loop."""

    def __init__(self) -> None:
        self._waiting: dict[Hashable, list[asyncio.Future[Any]]] = {}

    def run(self, key: Hashable, function: Callable[[], T]) -> "asyncio.Future[T]":
        """Run a plain function as `event_loop.run` does, unless one with this key is under way."""
        answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        if key not in self._waiting:
            event_loop.spawn(partial(self._answer, key, function))
        self._waiting.setdefault(key, []).append(answer)
        return answer

    def _answer(self, key: Hashable, function: Callable[[], object]) -> None:
        result = error = None
        try:
            result = function()
        except Exception as raised:
            error = raised
        for answer in self._waiting.pop(key):
            if answer.done():
                continue
            if error:
                answer.set_exception(error)
            else:
                answer.set_result(result)
