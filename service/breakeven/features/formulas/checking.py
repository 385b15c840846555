"""A formula as a user gives it, held against the columns: each must exist, and be of a kind that its use takes."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from breakeven.errors import InputError
from breakeven.features.dates import is_iso_date
from breakeven.features.formulas.syntax import Formula, Literal, Step, fault, parse, quoted
from breakeven.features.formulas.values import EXACT, is_word, text_value
from breakeven.features.schema import ColumnKind

# From a name as it was typed and the option that asks, the column's real name and kind. It raises if there is none.
Finder = Callable[[str, str], tuple[str, ColumnKind]]

_NOUNS = {"number": "a number", "category": "text", "boolean": "true or false", "date": "a date"}
_NUMERIC: tuple[ColumnKind, ...] = ("number", "boolean")


class Checked(NamedTuple):
    """The formula spells each column by its real name."""

    formula: Formula
    kind: ColumnKind


def read_formula(given: object, asker: str, find: Finder, gives: Collection[ColumnKind]) -> Checked:
    """`gives` are the kinds that its result may be of."""
    formula = parse(str(given), asker)
    found = {name: find(name, asker) for name in formula.columns}
    checker = _Checker(formula, asker, {name: kind for name, (_, kind) in found.items()})
    last = len(formula.steps) - 1
    if "number" in gives:
        checker.require(last, gives, f"the result must be {_NOUNS[next(iter(gives))]}")
    else:
        checker.require_condition(last)
    renamed = {name: quoted(real) for name, (real, _) in found.items() if real != name}
    if renamed:
        text = formula.rewritten(lambda step: renamed.get(str(step.value)) if step.operation == "column" else None)
        formula = parse(text, asker)
    return Checked(formula, checker.kinds[last])


def read_condition(given: object, asker: str, find: Finder) -> Formula:
    return read_formula(given, asker, find, ["boolean"]).formula


class _Checker:
    def __init__(self, formula: Formula, asker: str, columns: dict[str, ColumnKind]) -> None:
        self._formula, self._asker, self._columns = formula, asker, columns
        self.kinds: list[ColumnKind] = []
        for step in formula.steps:
            self.kinds.append(self._kind(step))

    def require(self, at: int, kinds: Collection[ColumnKind], rule: str) -> None:
        if self.kinds[at] not in kinds:
            raise self._fault(at, f"{rule}, but this is {_NOUNS[self.kinds[at]]}")

    def require_condition(self, at: int) -> None:
        """A column of 0 and 1 is one. The 2 of `kind == 1 or 2` is not."""
        flag = self._formula.steps[at].operation == "column"
        self.require(at, _NUMERIC if flag else ["boolean"], "a condition is needed, such as amount > 100")

    def _kind(self, step: Step) -> ColumnKind:
        operation, operands, value = step
        match operation:
            case "column":
                return self._columns[str(value)]
            case "literal":
                return _kind_of(value)
            case "missing":
                return "boolean"
            case "and" | "or" | "not":
                for operand in operands:
                    self.require_condition(operand)
                return "boolean"
            case "in" if isinstance(value, tuple):
                for each in value:
                    self._check_literal(operands[0], each, len(self.kinds))
                return "boolean"
            case "==" | "!=":
                self._check_equality(*operands)
                return "boolean"
            case "if":
                self.require_condition(operands[1])
                return self._shared(operands[0], operands[2], "both sides of an if must be of one kind")
            case "<" | "<=" | ">" | ">=" | "min" | "max":
                self.require(operands[0], (*_NUMERIC, "date"), f"{operation} takes numbers or dates")
                kind = self._shared(operands[0], operands[1], f"{operation} takes two numbers or two dates")
                return kind if operation in ("min", "max") else "boolean"
            case "hour" | "weekday" | "month" | "days":
                for operand in operands:
                    self.require(operand, ["date"], f'{operation} takes a column of dates, or one like "2026-01-31"')
                return "number"
        for operand in operands:
            advice = "; days(a, b) counts from one date to another" * (self.kinds[operand] == "date")
            self.require(operand, _NUMERIC, f"arithmetic takes numbers{advice}")
        return "number"

    def _shared(self, left: int, right: int, rule: str) -> ColumnKind:
        self.require(right, _NUMERIC if self.kinds[left] in _NUMERIC else [self.kinds[left]], rule)
        return self.kinds[left] if self.kinds[left] == self.kinds[right] else "number"

    def _check_equality(self, left: int, right: int) -> None:
        for own, other in ((left, right), (right, left)):
            if (step := self._formula.steps[other]).operation == "literal":
                return self._check_literal(own, step.value, other)
        if (self.kinds[left] == "date") != (self.kinds[right] == "date"):
            raise self._fault(right, "a date can equal only a date")
        return None

    def _check_literal(self, subject: int, literal: object, at: int) -> None:
        """One that the subject can never equal is a slip, which would leave a rule silent."""
        kind, own = self.kinds[subject], _kind_of(literal)
        value = text_value(literal) if isinstance(literal, Literal | int) else 0.0
        if kind == "number" and own == "number" and abs(float(str(literal))) >= EXACT:
            raise self._fault(at, f"{literal} has too many digits for a number; read its column as categories")
        possible = {"number": own == "number" or not (is_word(value) or own == "date"), "boolean": value in (0, 1)}
        if not possible.get(kind, kind == "category" or own == "date"):
            raise self._fault(at, f"{_NOUNS[kind]} can never equal {str(literal)[:40]!r}")

    def _fault(self, at: int, rule: str) -> InputError:
        return fault(self._asker, self._formula.text, self._formula.spans[at].start, rule)


def _kind_of(literal: object) -> ColumnKind:
    if isinstance(literal, str):
        return "date" if is_iso_date(literal) else "category"
    return "boolean" if isinstance(literal, bool) else "number"
