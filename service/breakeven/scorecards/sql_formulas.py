"""Translation of derived features to SQL, where SQLite and PostgreSQL both compute them as the service does."""

import math
from collections.abc import Sequence
from itertools import count
from typing import Literal, NamedTuple

from breakeven.features.formulas.rounding import GRIDS, PRECISION, ROUNDED, compares_two_results
from breakeven.features.formulas.syntax import Formula, Step, parse
from breakeven.features.formulas.values import TextValues, text_value
from breakeven.features.missing import MissingCodes, by_column
from breakeven.features.schema import Schema
from breakeven.features.text import MISSING
from breakeven.model.card import format_exact
from breakeven.scorecards.sql_columns import LARGEST, ONCE, as_double, by_text, case, name, number_in, text

# `min` and `max` repeat their operands, so that nesting them multiplies the text.
_LONGEST = 100_000

# Each guard gives NULL where the service gives no value and PostgreSQL would raise.
_ARITHMETIC = {
    **{sign: f"({{0}} {sign} {{1}})" for sign in "+-*"},
    "/": "({0} / NULLIF({1}, 0))",
    "negative": "(- {0})",
    "positive": "{0}",
    "abs": "ABS({0})",
    "log": "CASE WHEN {0} > 0 THEN LN({0}) END",
    "sqrt": "CASE WHEN {0} >= 0 THEN SQRT({0}) END",
    "**": "CASE WHEN {0} > 0 OR ({1} >= 0 OR {0} < 0) AND ({0} = 0 OR {1} = FLOOR({1})) THEN POWER({0}, {1}) END",
    "min": "CASE WHEN {0} <= {1} THEN {0} WHEN {0} > {1} THEN {1} END",
    "max": "CASE WHEN {0} >= {1} THEN {0} WHEN {0} < {1} THEN {1} END",
}
_COMPARISONS = {sign: sign for sign in ("<", "<=", ">", ">=")} | {"==": "=", "!=": "<>"}


class NotPortableError(Exception):
    """A formula has no portable SQL: it is a window, or needs date functions or our rules for equal text."""


class Sql(NamedTuple):
    """An SQL expression and its type. For the kind `column`, `text` is the bare name of a text or date column."""

    text: str
    kind: Literal["number", "condition", "text", "column"]

    @property
    def number(self) -> str:
        """The expression as SQL of a number, where a condition is 0 or 1. Text raises `NotPortableError`."""
        if self.kind not in ("number", "condition"):
            raise NotPortableError
        return self.text if self.kind == "number" else as_double(f"CAST({self.text} AS INTEGER)")

    @property
    def condition(self) -> str:
        return self.text if self.kind == "condition" else f"({self.number} <> 0)"


class Translator:
    """Writes derived columns in SQL. `supplied` has the formulas, by name, of those that the query must have itself.

    Arithmetic becomes a chain of one-row tables, so that each result is computed and written out once.
    """

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._missing = by_column(schema.missing_codes, {*schema.names, *(column.name for column in schema.variables)})
        # By derived column: its SQL, and the supplied columns and the tables that this needs.
        self._known: dict[str, tuple[Sql | None, dict[str, str], dict[str, None]]] = {}
        # The values that each table of the current chain adds, in order.
        self._tables: dict[str, None] = {}
        self._aliases = (f"breakeven_{number}" for number in count(1))
        self.supplied: dict[str, str] = {}

    def missing(self, column: str) -> MissingCodes:
        return self._missing.get(column, MissingCodes())

    def is_missing(self, field: str, kind: str) -> str:
        """Build a condition that is true where the service would read the column's value as missing."""
        value = self._read_column(field) if kind == "number" else self._among(Sql(field, "column"), [])
        return f"{value.text} IS NULL"

    def derived(self, column: str) -> Sql | None:
        """Return a derived column as a self-contained expression, or None if the query must supply it."""
        self._tables = {}
        if (sql := self._derived(column)) is None or not self._tables:
            return sql
        selections = (f"*, {values} FROM step_{n}" if n else values for n, values in enumerate(self._tables))
        chain = ",\n    ".join(f"step_{n} AS (SELECT {selection} {ONCE})" for n, selection in enumerate(selections, 1))
        return Sql(f"(WITH {chain}\n    SELECT {sql.text} FROM step_{len(self._tables)})", sql.kind)

    def _derived(self, column: str) -> Sql | None:
        """Translate a derived column as `derived` does, but add its tables to the current chain."""
        if (formula := self._schema.variable(column).formula) is None:
            return None
        if column not in self._known:
            outer, self.supplied, self._tables = (self.supplied, self._tables), {}, {}
            try:
                self._known[column] = self._translate_formula(parse(formula)), self.supplied, self._tables
            except NotPortableError:
                self._known[column] = None, {column: parse(formula).shortened()}, {}
            self.supplied, self._tables = outer
        sql, supplied, tables = self._known[column]
        self.supplied |= supplied
        self._tables |= tables
        return sql

    def _translate_formula(self, formula: Formula) -> Sql:
        if formula.only_fetch:
            raise NotPortableError
        results: list[Sql] = []
        for step in formula.steps:
            operands = [results[index] for index in step.operands]
            if compares_two_results(step, formula.steps):
                operands = [self._rounded("-", operands), Sql("0", "number")]
            results.append(self._translate_step(step, operands, formula.steps))
            if len(results[-1].text) + sum(map(len, self._tables)) > _LONGEST:
                raise NotPortableError
        if results[-1].kind == "column":
            raise NotPortableError
        return results[-1]

    def _rounded(self, operation: str, operands: Sequence[Sql]) -> Sql:
        """Translate an arithmetic operation, correcting binary rounding error as the service does."""
        numbers = self._add_table(*(operand.number for operand in operands))
        raw = _ARITHMETIC[operation].format(*numbers)
        size = " + ".join(f"ABS({number})" for number in (numbers if operation in ("+", "-") else [raw]))
        decimals = {f"{size} < {limit:g}": f"ROUND({raw} * {scale:g}) / {scale:g}" for limit, scale in GRIDS[::-1]}
        result, size, decimal = self._add_table(raw, size, case(decimals, "NULL"))
        choice = f"CASE WHEN ABS({decimal} - {result}) * {PRECISION:.0f} <= {size} THEN {decimal} ELSE {result} END"
        return Sql(choice, "number")

    def _add_table(self, *values: str) -> list[str]:
        """Extend the chain with these values, and return their names."""
        named = {next(self._aliases): value for value in values}
        self._tables[", ".join(f"{value} AS {alias}" for alias, value in named.items())] = None
        return list(named)

    def _translate_step(self, step: Step, operands: Sequence[Sql], steps: Sequence[Step]) -> Sql:
        operation, value, kinds = step.operation, step.value, [operand.kind for operand in operands]
        if operation == "column":
            return self._read_column(str(value))
        if isinstance(value, tuple):
            return self._among(operands[0], value)
        if value is not None:
            # As a float, or PostgreSQL would compute in decimals and SQLite in whole numbers.
            return Sql(text(value), "text") if isinstance(value, str) else Sql(as_double(format_exact(value)), "number")
        if operation in ("==", "!="):
            for subject, other in zip(operands, reversed(step.operands), strict=True):
                if isinstance(literal := steps[other].value, str | float | int) and steps[other].operation == "literal":
                    matches = self._among(subject, [literal])
                    return matches if operation == "==" else Sql(f"(NOT {matches.text})", "condition")
        if operation == "missing":
            known = self._among(operands[0], []) if kinds == ["column"] else operands[0]
            return Sql(f"({known.text} IS NULL)", "condition")
        if operation == "not":
            return Sql(f"(NOT {operands[0].condition})", "condition")
        if operation in ("and", "or"):
            return Sql(f"({operands[0].condition} {operation.upper()} {operands[1].condition})", "condition")
        if operation == "if":
            texts = kinds[::2] == ["text", "text"]
            then, otherwise = (operand.text if texts else operand.number for operand in operands[::2])
            choice = f"CASE CAST({operands[1].condition} AS INTEGER) WHEN 1 THEN {then} WHEN 0 THEN {otherwise} END"
            return Sql(choice, "text" if texts else "number")
        if operation in ROUNDED:
            return self._rounded(operation, operands)
        numbers = [operand.number for operand in operands]
        if operation in _COMPARISONS:
            return Sql(f"({numbers[0]} {_COMPARISONS[operation]} {numbers[1]})", "condition")
        return Sql(_ARITHMETIC[operation].format(*numbers), "number")

    def _read_column(self, column: str) -> Sql:
        """Translate a reference to a column, plain or derived, according to its kind."""
        kind = self._schema.variable(column).kind
        if kind == "number":
            if derived := self._derived(column):
                return derived
            return Sql(number_in(name(column), self.missing(column)), "number")
        value = self._derived(column) or Sql(column, "column")
        return self._among(value, [True]) if kind == "boolean" else value

    def _among(self, subject: Sql, literals: Sequence[str | float]) -> Sql:
        """Build a condition that is true where `subject` equals one of the literals, and NULL where it is missing."""
        values = {literal if isinstance(literal, float) else text_value(literal) for literal in literals}
        if subject.kind in ("number", "condition"):
            listed = ", ".join(map(format_exact, sorted(values)))
            return Sql(
                f"({subject.number} IN ({listed}))" if values else f"({subject.number} > {LARGEST})", "condition"
            )
        column, levels, missing = subject.text, tuple[str, ...](), MissingCodes()
        if subject.kind == "column":
            if (variable := self._schema.variable(column)).kind == "date":
                raise NotPortableError
            feature = next((entry for entry in self._schema.features if entry.name == column), variable)
            column, levels, missing = name(column), feature.levels, self.missing(column)
        reader = TextValues(levels, missing.keys, "category")

        otherwise = f"CASE WHEN {column} IS NOT NULL THEN 0 END"

        def meaning(spelling: str) -> str:
            return "NULL" if math.isnan(value := reader[spelling]) else "1" if value in values else otherwise

        texts = [*map(str, literals), *sorted(MISSING), *(code.code for code in missing.declared)]
        return Sql(f"({by_text(column, texts, meaning, otherwise)} = 1)", "condition")
