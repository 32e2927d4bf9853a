"""One kind of number, as in JSON. CEL has three, does no arithmetic between them, and truncates 7 / 2 to 3."""

import math
import operator
import re
from collections.abc import Callable
from fractions import Fraction
from itertools import permutations, product
from typing import Any

from cel_expr_python import cel

Number = int | float

#: Stands for each `/`. CEL's division of two integers cannot be replaced, so it is never given two: `a / null` makes
#: the list `[a]`, and dividing that list by a number is `_divide`. Precedence and order are those of the one `/`.
DIVIDED_BY = "/ null /"
_KINDS = (cel.Type.INT, cel.Type.UINT, cel.Type.DOUBLE)
_NUMBERS = r"(?:u?int|double|list\((?:u?int|double)\))"
_MIXED = re.compile(
    rf"no matching overload for '(?:_\W+_\W?_?|@in)' applied to "
    rf"'(?=.*(?:double|uint))\((?:bool, )?{_NUMBERS}, {_NUMBERS}\)'"
)
_NO_OVERLOAD = re.compile(r"No matching overloads found : _([-+*/%])_\(.*")


def environment(variables: dict[str, Any]) -> cel.Env:
    """For programs compiled with no type check, since it declares only the overloads that CEL lacks."""
    mixed = list(permutations(_KINDS, 2))
    overloads = {
        "_+_": _overloads("add", operator.add, mixed),
        "_-_": _overloads("subtract", operator.sub, mixed),
        "_*_": _overloads("multiply", operator.mul, mixed),
        "_%_": _overloads("remainder", _remainder, [*mixed, (cel.Type.DOUBLE, cel.Type.DOUBLE)]),
        "_/_": _overloads("dividend", lambda number, _: [number], list(product(_KINDS, [cel.Type.NULL])))
        + _overloads("divide", lambda held, by: _divide(held[0], by), list(product([cel.Type.LIST], _KINDS))),
    }
    excluded = ", ".join(f'{{name: "{name}"}}' for name in overloads)
    return cel.NewEnv(
        config=cel.NewEnvConfigFromYaml(f"stdlib: {{exclude_functions: [{excluded}]}}"),
        variables=variables,
        functions=[cel.FunctionDecl(name, each) for name, each in overloads.items()],
    )


def only_mixes_numbers(complaint: str) -> bool:
    """Whether the type checker objects to nothing but, say, an integer compared with 1.5."""
    return bool(_MIXED.search(complaint))


def explained(cause: str) -> str:
    """CEL's own message would show the types within `DIVIDED_BY`."""
    return _NO_OVERLOAD.sub(lambda found: "both sides of / must be numbers" if found[1] == "/" else found[0], cause)


def _overloads(name: str, work: Callable[[Any, Any], Any], pairs: list[tuple[Any, Any]]) -> list[Any]:
    return [cel.Overload(f"{name}_{n}", cel.Type.DYN, list(pair), impl=work) for n, pair in enumerate(pairs)]


def _divide(dividend: Number, divisor: Number) -> Number:
    """Integers that divide evenly give an integer, with every digit."""
    if divisor == 0:
        raise ValueError("divide by zero")
    if isinstance(dividend, float) or isinstance(divisor, float):
        return dividend / divisor
    exact = Fraction(dividend, divisor)
    if exact.denominator == 1:
        return exact.numerator
    if abs(exact) >= 2**52:
        raise ValueError("the quotient has too many digits; for its whole part, write (a - a % b) / b")
    # Never rounded up to a whole number, so that `int(a / b)` is exact.
    return float(exact) if int(float(exact)) == int(exact) else math.nextafter(float(exact), 0)


def _remainder(dividend: Number, divisor: Number) -> Number:
    """It has the dividend's sign, as CEL's has."""
    if divisor == 0:
        raise ValueError("modulus by zero")
    rest = abs(dividend) % abs(divisor)
    return -rest if dividend < 0 else rest
