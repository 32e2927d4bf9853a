"""A costly expression fails as too_large and its process lives; an ordinary one needs no other process."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from reach.testing import eventually
from reach_routing.common.errors import ReachError
from reach_routing.common.expression_cost import OverBudget, isolation
from reach_routing.common.expressions import MissingField, expression, values
from reach_tasks.expression_process import pool

PARAMS = {"doc": "a" * 500_000, "many": [0] * 10_000, "some": [0] * 150, "n": 7, "name": "Ann"}
PARAMS |= {"rows": [{"id": n, "city": "Oslo", "price": n * 1.5} for n in range(100)], "tail": "a" * 250_000 + "b"}
IN_A_CHILD = "params.name.matches('^A') ? params.n : 0"


def value(text, params=PARAMS):
    return expression(text).value(lambda path: params)


@pytest.mark.parametrize(
    "text",
    [
        "['x']" + ".map(a, [a, a])" * 26,
        "size([params.doc]" + ".map(a, a + a)" * 14 + "[0])",
        "params.many.map(q, {'q': q, 'doc': params.doc})",
        "params.some.map(q, params.doc)",
        "params.many.filter(q, params.doc.matches('(a|aa){300}b'))",
        "['x']" + ".map(a, {a: a})" * 26,
        "1" + " " * 100_000,
    ],
    ids=["doubling", "concatenation", "a document in each item", "a huge value", "regex", "types", "length"],
)
def test_past_the_budget(text):
    with pytest.raises(ReachError, match=r"too_large: .*budget"):
        value(text)
    assert value(IN_A_CHILD) == 7


def test_reading_too_many_large_results_stops_early():
    read = []
    with pytest.raises(ReachError, match="too_large"):
        expression(f"[{', '.join(f'steps.s{n}' for n in range(900))}]").value(lambda at: read.append(at) or PARAMS)
    assert len(read) < 100


def test_values_that_are_held_at_once_share_a_bound():
    assert values({"a": "params.n + 1", "b": "params.n"}, lambda path: PARAMS) == {"a": 8, "b": 7}
    assert len(values({str(n): "params.doc" for n in range(500)}, lambda path: PARAMS)) == 500
    with pytest.raises(ReachError, match="too_large"):
        values({str(n): "params.doc + 'a'" for n in range(500)}, lambda path: PARAMS)


@pytest.fixture
def no_child(monkeypatch):
    def refuse(*call):
        raise OverBudget("was sent to a child")

    monkeypatch.setattr(isolation, "run", refuse)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("size(params.doc) > 3 && params.name == 'Ann'", True),
        ("params.n / 2 + 1", 4.5),
        ("params.doc.contains('b')", False),
        ("params.rows.filter(r, r.city == 'Oslo' && r.price < params.n).map(r, r.id)", [0, 1, 2, 3, 4]),
        ("params.rows.exists(row, row.id == 9)", True),
    ],
)
def test_ordinary_expressions_stay_in_the_process(no_child, text, expected):
    assert value(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "params.doc.contains(params.tail)",
        "size(params.doc) > 0 && params.some.all(q, .params.doc + 'a' != '')",
        "params.some. // a comment\n map // another\n (q, params.doc)",
        "params.some.map(q, ')' == '' ? [] : params.some.map(r, params.rows))",
        "[params.doc].map(a, [a,a,a,a,a,a,a,a,a,a,a,a]).map(b, [b,b,b,b,b,b,b,b,b,b,b,b])",
    ],
)
def test_no_spelling_hides_a_cost(no_child, text):
    with pytest.raises(ReachError, match="sent to a child"):
        value(text)


def test_a_child_gives_the_same_errors():
    with pytest.raises(MissingField, match=r"there is no params\.absent"):
        value("params.absent.matches('a')")
    with pytest.raises(ReachError, match=r"expression_failed: .*10,000 turns"):
        value("params.some.all(a, params.some.all(b, true))")
    with pytest.raises(ValueError, match="does not parse"):
        expression("1 +" + " " * 600)


def test_threads_get_their_own_answers_and_a_dead_child_is_replaced():
    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(lambda n: value(IN_A_CHILD, {"name": "A", "n": n}), range(200))) == list(range(200))
    assert 1 <= len(pool._pool.idle) <= 2
    for child in pool._pool.idle:
        child.process.kill()
        child.process.wait()
    assert value(IN_A_CHILD) == 7


FORKS = f"""
import os, sys, reach_tasks
from reach_routing.common.expressions import expression
ask = lambda n: expression({IN_A_CHILD!r}).value(lambda path: dict(name="A", n=n))
ask(0)
first = 1000 if os.fork() else 2000
os.write(1, b"%d\\n" % all(ask(n) == n for n in range(first, first + 100)))
sys.stdin.read()
"""


def test_a_fork_has_its_own_child_and_a_child_ends_with_its_parent():
    with subprocess.Popen([sys.executable, "-c", FORKS], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert [parent.stdout.readline(), parent.stdout.readline()] == [b"1\n", b"1\n"]
        [child] = [each for each in psutil.Process(parent.pid).children() if "-m" in each.cmdline()]
        parent.kill()  # its fork lives on
        with suppress(psutil.NoSuchProcess):
            eventually(lambda: child.status() == psutil.STATUS_ZOMBIE)
