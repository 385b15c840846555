"""Amounts in cents that lie on a formula's edge, with the answer that exact arithmetic gives."""

from fractions import Fraction

import numpy as np

DECIMAL_FORMULAS = [
    *(f"a + b {sign} c" for sign in ("<", "<=", ">", ">=", "==", "!=")),
    "a + b - c > 0",
    "c - a == b",
    "c - a - b in [0]",
    "c <= a + b <= c",
    "max(a + b, 0) > c",
    "3 * a + 3 * b > 3 * c",
    "(a + b) / 7 == c / 7",
    "(c - a) * 100 / b == 100",
    "(c - a) ** 2 > b * b",
]


def decimal_cases(formula):
    """Rows in which `c` is `a + b` or a cent off, with `a` of up to ten billion; and each row's result."""
    random = np.random.default_rng(0)
    cents = [(4970, 35), (4980, 25)]
    cents += [
        (int(random.integers(10**size)), int(random.integers(1, 10**4))) for size in range(2, 13) for _ in range(9)
    ]
    exact = [
        {"a": Fraction(a, 100), "b": Fraction(b, 100), "c": Fraction(a + b + off, 100)}
        for a, b in cents
        for off in (-1, 0, 1)
    ]
    rows = [{name: float(value) for name, value in row.items()} for row in exact]
    return rows, [eval(formula, {}, row) for row in exact]
