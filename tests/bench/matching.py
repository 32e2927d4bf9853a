"""What matching free text costs, on made-up sentences. Each measurement has a fresh stack, and yields lines."""

import random
import statistics
import time
from contextlib import suppress

from reach import ReachError, submit_task
from reach_tasks.free_text.matching import match, matcher
from reach_tasks.ledger import open_ledger
from tests.bench.rig import apply, card, family, round_trip

OPENINGS = ["please", "can you", "I need to", "help me", "how do I", "it is time to", "could someone", "I want to"]
VERBS = "create delete list approve rename archive export inspect share lock renew count print move price".split()
NOUNS = "invoice printer badge laptop contract server ticket salary license backup".split()
ENDINGS = ["for Dana", "before Friday", "in Oslo", "right now", "for the audit", "from last week", "of our team"]


def sentence(dice, verb, noun):
    return f"{dice.choice(OPENINGS)} {verb} the {noun} {dice.choice(ENDINGS)}"


def requests(count):
    dice = random.Random("requests")
    return [sentence(dice, dice.choice(VERBS), dice.choice(NOUNS)) for _ in range(count)]


def fleet(stack, examples=10, more=()):
    """150 capabilities."""
    dice = random.Random("examples")
    capabilities = [
        {"name": f"{noun}.{verb}", "examples": [sentence(dice, verb, noun) for _ in range(examples)]}
        for noun in NOUNS
        for verb in VERBS
    ]
    apply(card(stack, "office", [*capabilities, *more]))
    return open_ledger().fleet.fresh()


def cpu_ms(action, *arguments):
    began = time.process_time()
    action(*arguments)
    return (time.process_time() - began) * 1000


def match_time(stack):
    encoder = matcher().encoder
    for examples in (10, 40):
        catalog = fleet(stack, examples)
        match(catalog, "fit now")
        pairs = [(cpu_ms(encoder.embed, text), cpu_ms(match, catalog, text)) for text in requests(300)]
        own, whole = (statistics.median(each) for each in zip(*pairs, strict=True))
        yield f"a match, 150 capabilities of {examples} examples: {whole / own:.2f} times the encoder's {own:.1f} ms"


def refit(stack):
    def named_tasks_until_matched():
        began, asked, trips = time.perf_counter(), submit_task.delay(request="print the badge"), []
        while not asked.ready():
            trips.append(round_trip("badge.print", 20))
        return time.perf_counter() - began, statistics.median(trips)

    apply(card(stack, "office", ["badge.print"]))
    stack.workers("office")
    control = stack.control()
    with suppress(ReachError):
        submit_task.delay(request="print the badge").get(timeout=600)
    fleet(stack)
    quiet = round_trip("badge.print")
    first, meanwhile = named_tasks_until_matched()
    fleet(stack, more=["guitar.tune"])
    again, _ = named_tasks_until_matched()
    yield f"fitting 150 capabilities of 10 examples: {first:.1f} s, and {again:.1f} s after one more is added"
    yield f"a task that names its capability takes {meanwhile / quiet:.2f} times its quiet {quiet:.2f} ms meanwhile"

    for asked in [submit_task.delay(request=text) for text in requests(200)]:
        with suppress(ReachError):
            asked.get(timeout=120)
    resident = sum(each.memory_info().rss for each in family(control)) / 1e6
    yield f"the control worker holds {resident:.0f} MB after both fits and 200 requests"
