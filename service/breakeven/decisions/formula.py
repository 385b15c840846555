"""A cost: a number, or a linear formula of columns."""

import ast
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from keyword import iskeyword

from breakeven.errors import InputError

LONGEST = 2000
LARGEST = 1e100
_NOT_NAMES = ("nan", "inf", "infinity")
_RULE = 'a number such as 0.25, or a linear formula of columns such as "5 + 0.75*amount" (backticks quote a name)'


@dataclass(frozen=True)
class Formula:
    constant: float = 0.0
    terms: Mapping[str, float] = field(default_factory=dict)

    def __add__(self, other: "Formula") -> "Formula":
        sums = {n: self.terms.get(n, 0.0) + other.terms.get(n, 0.0) for n in {**self.terms, **other.terms}}
        return Formula(self.constant + other.constant, {name: sum_ for name, sum_ in sums.items() if sum_})

    def __sub__(self, other: "Formula") -> "Formula":
        return self + other.map(lambda number: -number)

    def map(self, change: Callable[[float], float]) -> "Formula":
        return Formula() + Formula(change(self.constant), {n: change(c) for n, c in self.terms.items()})

    def written(self) -> float | str:
        """The number, or text that `parse` reads back exactly.

        >>> parse("(amount - `fee due`) / 4 + 5", "cost_fn").written()
        '5 + 0.25*amount - 0.25*`fee due`'
        """
        if not self.terms:
            return self.constant
        parts = [_digits(self.constant)] if self.constant else []
        for name, coefficient in self.terms.items():
            plain = name.isascii() and name.isidentifier() and not iskeyword(name) and name.lower() not in _NOT_NAMES
            quoted = name if plain else f"`{name}`"
            term = quoted if abs(coefficient) == 1 else f"{_digits(abs(coefficient))}*{quoted}"
            sign = ("- " if coefficient < 0 else "+ ") if parts else "-" * (coefficient < 0)
            parts.append(sign + term)
        return " ".join(parts)


def parse(cost: object, option: str, find: Callable[[str, str], str] = lambda name, _: name) -> Formula:
    """Read a cost without running it. `find(name, option)` gives a column's real name, or raises."""
    text = str(cost).strip()
    if len(text) > LONGEST:
        raise InputError(f"{option} is longer than {LONGEST:,} characters")
    quoted: dict[str, str] = {}
    stem = "_quoted_"
    while stem in text:
        stem += "_"

    def set_aside(match: re.Match[str]) -> str:
        quoted[placeholder := f"{stem}{len(quoted)}"] = match[1]
        return f" {placeholder} "

    def column(node: ast.Name) -> str:
        # As it was typed: Python's parser respells some letters, such as the micro sign.
        name = source.encode().splitlines()[node.lineno - 1][node.col_offset : node.end_col_offset].decode()
        if name.lower() in _NOT_NAMES:
            raise ValueError
        return find(quoted.get(name, name), option)

    try:
        source = re.sub(r"`([^`]+)`", set_aside, text).strip()
        if "#" in source:
            raise ValueError
        with warnings.catch_warnings(action="ignore"):
            formula = _linear(ast.parse(source, mode="eval").body, column)
        if len(str(formula.written())) > LONGEST:
            raise InputError(f"{option} is longer than {LONGEST:,} characters once multiplied out. Use fewer columns")
        if all(abs(number) <= LARGEST for number in (formula.constant, *formula.terms.values())):
            return formula
    except InputError:
        raise
    except (SyntaxError, ValueError, ArithmeticError, RecursionError, MemoryError):
        pass
    raise InputError(f"{option} must be {_RULE}")


def _linear(node: ast.expr, column: Callable[[ast.Name], str]) -> Formula:
    match node:
        case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
            return Formula(float(number))
        case ast.Name():
            return Formula(0.0, {column(node): 1.0})
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return _linear(operand, column)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return Formula() - _linear(operand, column)
        case ast.BinOp(op=operator):
            left, right = _linear(node.left, column), _linear(node.right, column)
            match operator:
                case ast.Add():
                    return left + right
                case ast.Sub():
                    return left - right
                case ast.Mult() if not left.terms:
                    return right.map(lambda number: number * left.constant)
                case ast.Mult() if not right.terms:
                    return left.map(lambda number: number * right.constant)
                case ast.Div() if not right.terms:
                    return left.map(lambda number: number / right.constant)
    raise ValueError


def _digits(number: float) -> str:
    return repr(number).removesuffix(".0")
