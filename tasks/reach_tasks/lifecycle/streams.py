"""Reading a task's stream as it is written. Every kind of reader comes through `follow`."""

import asyncio
import json
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing, closing
from functools import partial

from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_routing.common.payload import Object, dumps
from reach_routing.model.steps import FINAL
from reach_tasks import iterating
from reach_tasks.ledger import Ledger
from reach_tasks.ledger.constants import STREAMED
from reach_tasks.ledger.notices import OUTAGE_PAUSE_S
from reach_tasks.ledger.streams import START, Event, Page
from reach_tasks.lifecycle import reading

_WANTED = frozenset((STREAMED, *FINAL))


async def follow(
    ledger: Ledger,
    task_id: str,
    after: str = START,
    *,
    shown: Callable[[Object], Object] = dict,
    is_relay: bool = False,
    awaits_task: bool = False,
) -> AsyncGenerator[list[Event]]:
    """The events after an id, a page at a time, up to `end`, which has what is `shown` of the task's document.

    It waits through a restart of Redis. Now and then a page is empty, so that its reader can choose to stop.
    With `awaits_task` it waits for a task that is yet to be stored, as a link of a chain may be.
    """
    async with ledger.notices.watching(reading.checked_id(task_id), _WANTED) as watch:
        while True:
            try:
                read = partial(_page, ledger, task_id, after, shown, is_relay)
                page = await watch.reads.run((after, shown, is_relay), read)
            except ReachError as error:
                if not (isinstance(error, StoreUnavailable) or (awaits_task and error.code == "task_not_found")):
                    raise
                yield []
                await asyncio.sleep(OUTAGE_PAUSE_S / 4)
                continue
            after, awaits_task = page.events[-1].id if page.events else after, False
            yield page.events
            if page.ended:
                return
            if not page.more:
                await watch.next_change()


def events(pages: AsyncGenerator[list[Event]]) -> Generator[Object]:
    """The events of `follow`, parsed, for a thread that may block."""
    with closing(iterating.blocking(pages)) as each_page:
        for page in each_page:
            for event in page:
                yield json.loads(event.json)


async def events_async(pages: AsyncGenerator[list[Event]]) -> AsyncGenerator[Object]:
    async with aclosing(pages):
        async for page in pages:
            for event in page:
                yield json.loads(event.json)


def _page(ledger: Ledger, task_id: str, after: str, shown: Callable[[Object], Object], is_relay: bool) -> Page:
    page = ledger.streams.page(task_id, after, is_relay=is_relay)
    if not page.ended:
        return page
    if page.events:  # the document may be large, so it has a page to itself
        return Page(page.events, more=True, ended=False)
    document = reading.get_task(ledger, task_id)
    if document["status"] not in FINAL:  # it has been retried since
        return Page([], more=True, ended=False)
    return Page([Event.of(after, dumps({"type": "end", "task": shown(document)}))], more=False, ended=True)
