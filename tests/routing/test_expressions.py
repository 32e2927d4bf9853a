"""Expressions give a value or an error, however long the lists that they go through."""

import pytest

from reach_routing.errors import ReachError
from reach_routing.graphs.expressions import expression

MANY = [None if n % 3 == 0 else {"n": n} for n in range(10_000)]
PARAMS = {"many": MANY, "few": list(range(250)), "none": [], "least": 9996, "rows": [[1, 2]], "map": {"a": 1}}


def value(text):
    return expression(text).value(lambda path: PARAMS)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("params.many.filter(q, q != null)", [each for each in MANY if each]),
        ("params.many.filter(q, q != null && (q.n > params.least)).map(q, [q.n, ')'])", [[9997, ")"], [9998, ")"]]),
        ("params.few.map(n, n + size(params.few))", list(range(250, 500))),
        ("params.few.map(n, n) + [1]", [*range(250), 1]),
        ("[1] + params.few.map(n, n)", [1, *range(250)]),
        ("params.few.filter(n, n > 9).size()", 240),
        ("params.few.filter(n, n > 9)[0]", 10),
        ("params.none.map(n, n)", []),
        ("params.rows[0].map(n, n * 2)", [2, 4]),
        ("params.map.map(key, key)", ["a"]),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_map_and_filter(text, expected):
    assert value(text) == expected
    assert len(PARAMS["many"]) == 10_000


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("params.many.map(q, q.n)", "failed"),
        ("params.absent.map(q, q)", "there is no params.absent"),
        ("size(params.many.map(q, q))", "over 2,000"),
        ("params.few.all(a, params.few.all(b, true))", "10,000 turns"),
    ],
)
def test_what_cannot_be_worked_out_is_an_error(text, cause):
    with pytest.raises(ReachError, match=f"expression_failed: .*{cause}"):
        value(text)
