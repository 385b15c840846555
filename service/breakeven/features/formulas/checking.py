"""Type-checking a user's formula against the columns: each must exist, and be of a kind that suits its use."""

from collections.abc import Callable, Collection
from typing import NamedTuple, cast

from breakeven.errors import InputError, option
from breakeven.features.dates import is_iso_date
from breakeven.features.formulas.syntax import Formula, Listed, Literal, Step, formula_error, parse, quoted
from breakeven.features.formulas.values import EXACT, is_word, text_value
from breakeven.features.schema import ColumnKind

# Takes a name as typed and the option that uses it. Returns the column's real name and kind, or raises InputError.
Finder = Callable[[str, str], tuple[str, ColumnKind]]

_NOUNS = {"number": "a number", "category": "text", "boolean": "true or false", "date": "a date"}
_NUMERIC: tuple[ColumnKind, ...] = ("number", "boolean")


class Checked(NamedTuple):
    """A type-checked formula, which spells each column by its real name, and the kind of its result."""

    formula: Formula
    kind: ColumnKind


def read_formula(
    source: object, setting: str, find: Finder, result_kinds: Collection[ColumnKind], *, fetching: bool = False
) -> Checked:
    """Parse and type-check a formula whose result must be one of `result_kinds`. Errors name the option `setting`.

    Windows and lists need `fetching`, and a `find` that knows each window by its text.
    """
    formula = parse(str(source), setting)
    if formula.fetched and not fetching:
        raise InputError(
            f"{setting} cannot hold {parse(next(iter(formula.fetched))).shortened()}: lists are for rules, and "
            f"windows for rules and {option('derive')}, whose columns other formulas can read"
        )
    columns: dict[str, tuple[str, ColumnKind]] = {}
    for name in formula.columns:
        real, kind = (name, "boolean") if isinstance(formula.fetched.get(name), Listed) else find(name, setting)
        columns[name] = name if name in formula.fetched else real, cast(ColumnKind, kind)
    checker = _TypeChecker(formula, setting, {name: kind for name, (_, kind) in columns.items()})
    last = len(formula.steps) - 1
    if "number" in result_kinds:
        checker.require(last, result_kinds, f"the result must be {_NOUNS[next(iter(result_kinds))]}")
    else:
        checker.require_condition(last)
    renamed = {name: quoted(real) for name, (real, _) in columns.items() if real != name}
    if renamed:
        text = formula.rewritten(lambda step: renamed.get(str(step.value)) if step.operation == "column" else None)
        formula = parse(text, setting)
    return Checked(formula, checker.kinds[last])


def read_condition(source: object, setting: str, find: Finder, *, fetching: bool = False) -> Formula:
    return read_formula(source, setting, find, ["boolean"], fetching=fetching).formula


class _TypeChecker:
    """Infers the kind of each step of a formula, and raises where an operand's kind does not fit."""

    def __init__(self, formula: Formula, setting: str, columns: dict[str, ColumnKind]) -> None:
        self._formula, self._setting, self._columns = formula, setting, columns
        self.kinds: list[ColumnKind] = []
        for step in formula.steps:
            self.kinds.append(self._infer_kind(step))

    def require(self, index: int, kinds: Collection[ColumnKind], rule: str) -> None:
        if self.kinds[index] not in kinds:
            raise self._error_at(index, f"{rule}, but this is {_NOUNS[self.kinds[index]]}")

    def require_condition(self, index: int) -> None:
        """Raise unless a step is a condition. A column of 0 and 1 is one, but the 2 in `kind == 1 or 2` is not."""
        flag = self._formula.steps[index].operation == "column"
        self.require(index, _NUMERIC if flag else ["boolean"], "a condition is needed, such as amount > 100")

    def _infer_kind(self, step: Step) -> ColumnKind:
        operation, operands, value = step
        match operation:
            case "column":
                return self._columns[str(value)]
            case "literal":
                return _kind_of(value)
            case "missing" | "listed":
                return "boolean"
            case "and" | "or" | "not":
                for operand in operands:
                    self.require_condition(operand)
                return "boolean"
            case "in" if isinstance(value, tuple):
                for literal in value:
                    self._check_literal(operands[0], literal, len(self.kinds))
                return "boolean"
            case "==" | "!=":
                self._check_equality(*operands)
                return "boolean"
            case "if":
                self.require_condition(operands[1])
                return self._common_kind(operands[0], operands[2], "both sides of an if must be of one kind")
            case "<" | "<=" | ">" | ">=" | "min" | "max":
                self.require(operands[0], (*_NUMERIC, "date"), f"{operation} takes numbers or dates")
                kind = self._common_kind(operands[0], operands[1], f"{operation} takes two numbers or two dates")
                return kind if operation in ("min", "max") else "boolean"
            case "hour" | "weekday" | "month" | "days":
                for operand in operands:
                    self.require(operand, ["date"], f'{operation} takes a column of dates, or one like "2026-01-31"')
                return "number"
        for operand in operands:
            advice = "; days(a, b) counts from one date to another" if self.kinds[operand] == "date" else ""
            self.require(operand, _NUMERIC, f"arithmetic takes numbers{advice}")
        return "number"

    def _common_kind(self, left: int, right: int, rule: str) -> ColumnKind:
        """Require two steps to be of compatible kinds, and return the kind that they share."""
        self.require(right, _NUMERIC if self.kinds[left] in _NUMERIC else [self.kinds[left]], rule)
        return self.kinds[left] if self.kinds[left] == self.kinds[right] else "number"

    def _check_equality(self, left: int, right: int) -> None:
        for subject, other in ((left, right), (right, left)):
            if (step := self._formula.steps[other]).operation == "literal":
                return self._check_literal(subject, step.value, other)
        if (self.kinds[left] == "date") != (self.kinds[right] == "date"):
            raise self._error_at(right, "a date can equal only a date")
        return None

    def _check_literal(self, subject: int, literal: object, index: int) -> None:
        """Reject a literal that the step `subject` can never equal, since such a rule would silently never fire."""
        kind, literal_kind = self.kinds[subject], _kind_of(literal)
        value = text_value(literal) if isinstance(literal, Literal | int) else 0.0
        if kind == "number" and literal_kind == "number" and abs(float(str(literal))) >= EXACT:
            raise self._error_at(index, f"{literal} has too many digits for a number; read its column as categories")
        may_be_number = literal_kind == "number" or not (is_word(value) or literal_kind == "date")
        possible = {"number": may_be_number, "boolean": value in (0, 1)}
        if not possible.get(kind, kind == "category" or literal_kind == "date"):
            raise self._error_at(index, f"{_NOUNS[kind]} can never equal {str(literal)[:40]!r}")

    def _error_at(self, index: int, rule: str) -> InputError:
        return formula_error(self._setting, self._formula.text, self._formula.spans[index].start, rule)


def _kind_of(literal: object) -> ColumnKind:
    if isinstance(literal, str):
        return "date" if is_iso_date(literal) else "category"
    return "boolean" if isinstance(literal, bool) else "number"
