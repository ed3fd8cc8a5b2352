"""The labels of a router that compare numbers, such as `>= 10` and `> 0 and < 5`."""

import operator
import re
from collections.abc import Callable
from decimal import Decimal, InvalidOperation

_OPERATORS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def read_number(given: object) -> Decimal | None:
    """Read a number, or text that is one. It is exact, so that `0.1` as text equals 0.1 as a number."""
    if type(given) not in (int, float, str):
        return None
    try:
        number = Decimal(str(given))
    except InvalidOperation:
        return None
    return number if number.is_finite() else None


def read_comparison(label: str) -> Callable[[Decimal], bool] | None:
    """Return the test that a label stands for, or None for a plain label. Raises ValueError if it is miswritten."""
    if not re.match(r"\s*[<>=!]+\s*[-+.\d]", label):
        return None
    tests = []
    for part in label.split(" and "):
        match = re.fullmatch(r"\s*([<>]=?|[=!]=)(.*)", part)
        if not match or (bound := read_number(match[2])) is None:
            raise ValueError(f'the route "{label}" is not a comparison. Write it like "< 10", or ">= 10 and < 20"')
        tests.append((_OPERATORS[match[1]], bound))
    return lambda number: all(holds(number, bound) for holds, bound in tests)
