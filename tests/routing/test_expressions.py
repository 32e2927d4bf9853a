"""Expressions give a value or an error, however long the lists that they go through."""

import pytest

from reach_routing.common.errors import ReachError
from reach_routing.common.expressions import expression

MANY = [None if n % 3 == 0 else {"n": n} for n in range(10_000)]
PARAMS = {"many": MANY, "few": list(range(250)), "none": [], "least": 9996, "rows": [[1, 2]], "map": {"a": 1}}
PARAMS |= {"a": 7, "b": 2, "four": 4.0, "id": 2**53 + 1, "nothing": None}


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
    ("text", "expected"),
    [
        ("params.a / params.b", 3.5),
        ("-7 / 2", -3.5),
        ("2 * 7 / 4 / 2 + 1", 2.75),
        ("size(params.few) / 100", 2.5),
        ("params.rows[0].map(n, n / 2)", [0.5, 1]),
        ("params.a / params.b > 3", True),
        ("params.a * 1.5 + 1 - params.four", 7.5),
        ("params.four % 3", 1.0),
        ("size(params.few) > 0.5 && 1 == 1.0 && 2 in [2.0]", True),
        ("params.a > 9 ? 1 : 0.5", 0.5),
        ("double(params.a) / 2.0", 3.5),
        ("int(params.a / params.b)", 3),
        ("int(1700000000999999999 / 1000000000)", 1700000000),
        ("params.id * 2 / 2", 2**53 + 1),
        ("params.few[8 / 2]", 4),
        ("'a/b ' + string(8 / 2) // c/d", "a/b 4"),
    ],
)
def test_there_is_one_kind_of_number(text, expected):
    assert repr(value(text)) == repr(expected)


@pytest.mark.parametrize("text", ["1 + 'a'", "size(params.few) == '1'", "1 + 1.5 + parms.a", "'a' / 2"])
def test_other_mixtures_are_still_refused_when_written(text):
    with pytest.raises(ValueError, match="does not parse"):
        expression(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("params.four / 0.0 > 1", "divide by zero"),
        ("params.few / 2", "must be numbers"),
        ("2 / params.nothing", "must be numbers"),
        ("params.id / 2", "too many digits"),
        ("params.many.map(q, q.n)", "failed"),
        ("params.absent.map(q, q)", "there is no params.absent"),
        ("size(params.many.map(q, q))", "over 2,000"),
        ("params.few.all(a, params.few.all(b, true))", "10,000 turns"),
    ],
)
def test_what_cannot_be_worked_out_is_an_error(text, cause):
    with pytest.raises(ReachError, match=f"expression_failed: .*{cause}"):
        value(text)
