"""Parsing a formula's text into steps. Python's parser reads it, and only the syntax listed here is accepted."""

import ast
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from keyword import iskeyword
from operator import attrgetter
from typing import NamedTuple, TypeVar, cast

from breakeven.errors import InputError
from breakeven.features.durations import parse_duration
from breakeven.features.formulas.values import EXACT

# A formula's limits, in characters and in steps. An `in [...]` of ten thousand emails fits.
LONGEST, MOST_STEPS = 1_000_000, 2000
LARGEST = 1e100
LISTED_VALUES_SHOWN = 10
# Postcodes and merchant category codes have up to five digits, and a reader needs to see those.
IDENTIFIER_DIGITS = 6

# Each function's number of operands; min and max take two or more.
FUNCTIONS = dict.fromkeys(("abs", "log", "sqrt", "missing", "hour", "weekday", "month"), 1)
FUNCTIONS |= dict.fromkeys(("days", "min", "max"), 2)
# The functions over a window of earlier cases, with the number of values that each takes.
WINDOW_FUNCTIONS = dict.fromkeys(("count", "seconds_since_last"), 0)
WINDOW_FUNCTIONS |= dict.fromkeys(("sum", "mean", "min", "max", "last", "distinct"), 1)
LIST_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")
LIST_NAME_RULE = "a list's name is 1 to 100 letters, digits, dots, hyphens or underscores"

_OPERATORS: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_OPERATORS |= {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_OPERATORS |= {ast.And: "and", ast.Or: "or", ast.Not: "not", ast.USub: "negative", ast.UAdd: "positive"}
_NOT_NAMES = ("nan", "inf", "infinity")
_QUOTED = rb""""(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|`[^`]++`"""
_ONE_TEXT = re.compile(_QUOTED, re.DOTALL)
# What `_as_python` rewrites, or refuses as `foreign`: comments, NUL, and f- or t-strings (quadratic to parse).
_MARKS = re.compile(_QUOTED + rb"""|[\r\n\f]|(?P<foreign>#|\0|\b(?i:r?[ft]r?)["'])""", re.DOTALL)
# What people write by habit from SQL, C or a spreadsheet.
_HABITS = {
    rb"(?<![<>=!])=(?!=)|<>": "write == for equal and != for unequal",
    rb"&|\||!(?!=)|\b(?:AND|OR|NOT|IN)\b": "write and, or, not and in as words in lower case",
    rb"\^": "write ** for a power",
    rb"\b(?:is|IS|None|NULL)\b": "write missing(COLUMN) to ask whether a value is missing",
    rb"[0-9] *%": "write a share as a number, such as 0.05",
    rb"\b0[0-9]": 'quote a code that starts with 0, as in "00501"',
}
_LANGUAGE = (
    "a formula holds numbers, quoted text, columns (backticks quote a name), + - * / **, comparisons, "
    f"and, or, not, in [...], A if C else B, the functions {', '.join(FUNCTIONS)}, "
    'and windows such as count(by=card, over="1h")'
)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:[\d:.+Z-]+)?")
_IP_ADDRESS = re.compile(r"\d+(?:\.\d+){3}")

Literal = float | str | bool
Setting = TypeVar("Setting")


class Step(NamedTuple):
    """An operation on the results of earlier steps.

    `value` is the name of a `column`, the value of a `literal`, or the literals of an `in`.
    """

    operation: str
    operands: tuple[int, ...] = ()
    value: Literal | tuple[Literal, ...] | None = None


@dataclass(frozen=True)
class Formula:
    """A parsed formula. Its last step gives the result, and `spans` locate the steps in the text's UTF-8 bytes.

    A window or a list's answer is not computed from the row but fetched for it. The steps read it as a column that is
    named by its own text, and `fetched` says what each such name stands for.
    """

    steps: tuple[Step, ...]
    text: str = field(compare=False)
    spans: tuple[slice, ...] = field(compare=False)
    fetched: dict[str, "Window | Listed"] = field(compare=False)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(str(step.value) for step in self.steps if step.operation == "column"))

    @cached_property
    def sources(self) -> tuple[str, ...]:
        """The real columns that the formula reads, itself or through its windows."""
        names = (self.fetched[name].columns if name in self.fetched else [name] for name in self.columns)
        return tuple(dict.fromkeys(chain.from_iterable(names)))

    @property
    def only_fetch(self) -> "Window | Listed | None":
        """The window or the test of a list, if the formula is nothing else."""
        is_bare = len(self.steps) == 1 or self.steps[-1].operation == "listed"
        return next(iter(self.fetched.values()), None) if is_bare else None

    def rewritten(self, change: Callable[[Step], str | None]) -> str:
        """Return the text with each column, literal or list replaced by what `change` gives for it, unless None."""
        source, end, parts = self.text.encode(), 0, []
        for span, step in sorted(zip(self.spans, self.steps, strict=True), key=lambda pair: pair[0].start):
            if (new := change(step)) is not None:
                parts += [source[end : span.start].decode(), new]
                end = span.stop
        return "".join(parts) + source[end:].decode()

    def shortened(self) -> str:
        """Return the text for display, with the values that could identify a customer hidden.

        A list that is long, or holds such a value, is only counted. A number is judged only where it is matched
        exactly, since a threshold or a cost is no identifier however large it is.

        >>> parse('card in [4111111111111111, 7] or email == "al@example.com" or amount > 1234567').shortened()
        'card in [2 values] or email == [hidden] or amount > 1234567'
        """
        matched = {self.steps[i] for step in self.steps if step.operation in ("==", "!=") for i in step.operands}

        def replacement(step: Step) -> str | None:
            value = step.value
            if step.operation == "column" and isinstance(window := self.fetched.get(str(value)), Window):
                return window.spelled(Formula.shortened)
            if isinstance(value, tuple):
                private = len(value) > LISTED_VALUES_SHOWN or any(map(_looks_like_identifier, value))
                return f"[{len(value):,} value{'s' * (len(value) > 1)}]" if private else None
            judged = step.operation == "literal" and (isinstance(value, str) or step in matched)
            return "[hidden]" if judged and _looks_like_identifier(value) else None

        return self.rewritten(replacement)


@dataclass(frozen=True)
class Window:
    """A function of the earlier cases that have the same key `by`, within the last `seconds`."""

    function: str
    value: Formula | None
    by: tuple[Formula, ...]
    seconds: float
    over: str = field(compare=False)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for part in (*self.by, self.value) if part for name in part.columns))

    def spelled(self, spell: Callable[[Formula], str] = attrgetter("text")) -> str:
        """The window as text, in which `spell` writes its value and its keys.

        >>> parse("sum( amount<5, over='1h', by=(card, shop) )").only_fetch.spelled()
        'sum(amount<5, by=[card, shop], over="1h")'
        """
        value, keys = f"{spell(self.value)}, " if self.value else "", ", ".join(map(spell, self.by))
        return f'{self.function}({value}by={keys if len(self.by) == 1 else f"[{keys}]"}, over="{self.over}")'


@dataclass(frozen=True)
class Listed:
    """The test of whether a column's value is in the list `name`."""

    column: str
    name: str

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    def spelled(self) -> str:
        return f'{quoted(self.column)} in list("{self.name}")'


def hide_identifiers(setting: Setting) -> Setting:
    """Hide the identifiers in a setting that may be a formula, as `Formula.shortened` does. Numbers are unchanged."""
    return cast(Setting, parse(setting).shortened()) if isinstance(setting, str) else setting


def _looks_like_identifier(value: Literal | None) -> bool:
    if isinstance(value, str):
        many_digits = sum(map(str.isdigit, value)) >= IDENTIFIER_DIGITS
        return not _ISO_DATE.fullmatch(value) and (many_digits or any(map(_is_code_or_address, value.split())))
    # A round number, such as 250000, is an amount.
    return value is not None and value >= 10 ** (IDENTIFIER_DIGITS - 1) and float(f"{value:.3g}") != value


def _is_code_or_address(word: str) -> bool:
    """Whether it is an email or IP address, or a serial code such as C1234. A11 and tier_2 are names of levels."""
    serial = len(word) >= 5 and sum(map(str.isdigit, word)) >= 2 and any(map(str.isalpha, word))
    return serial or "@" in word[1:] or _IP_ADDRESS.match(word) is not None


def quoted(name: str) -> str:
    """Spell a column's name for use in a formula, in backticks if it needs them."""
    plain = name.isascii() and name.isidentifier() and not iskeyword(name) and name.lower() not in _NOT_NAMES
    return name if plain else f"`{name}`"


def formula_error(setting: str, text: str, offset: int, rule: str) -> InputError:
    """Build an InputError that points at the byte `offset` in a formula's text and states the broken rule."""
    position = len(text.encode(errors="replace")[:offset].decode(errors="ignore"))
    near = " ".join(text[position : position + 40].split())
    where = f"character {position + 1:,} ({near}{'...' * (len(text) > position + 40)})" if near else "its end"
    return InputError(f"{setting}, at {where}: {rule}")


def parse(text: str, setting: str = "a formula") -> Formula:
    """Parse a formula, or raise an InputError that names `setting`, the option or rule that it came from.

    >>> [step.operation for step in parse("18 <= `age` < 25").steps]
    ['literal', 'column', 'literal', '<=', '<', 'and']
    """
    if len(text) > LONGEST:
        raise InputError(f"{setting} is longer than {LONGEST:,} characters")
    return _Parser(text.strip().encode(errors="replace").decode(), setting).formula()


class _Parser:
    """Turns a formula's text into steps by way of Python's syntax tree, refusing any other syntax."""

    def __init__(self, text: str, setting: str) -> None:
        self._text, self._bytes, self._setting = text, text.encode(), setting
        self._steps: list[Step] = []
        self._spans: list[slice] = []
        self._fetched: dict[str, Window | Listed] = {}

    def formula(self) -> Formula:
        """Turn the syntax tree into steps. It does not recurse, since a long sum is as deep as it is long."""
        results: dict[ast.expr, int] = {}
        pending = [self._syntax_tree()]
        while pending:
            operands = self._operands(node := pending[-1])
            if operands and operands[0] not in results:
                pending += reversed(operands)
            else:
                results[pending.pop()] = self._add_steps(node, [results[operand] for operand in operands])
            if len(self._steps) + len(pending) > MOST_STEPS:
                raise self._too_long_error()
        return Formula(tuple(self._steps), self._text, tuple(self._spans), self._fetched)

    def _syntax_tree(self) -> ast.expr:
        """Parse the text as a Python expression, and report a syntax error at its place in the formula."""
        source = _MARKS.sub(self._as_python, self._bytes)
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(source.decode(), mode="eval").body
        except (RecursionError, MemoryError):
            raise self._too_long_error() from None
        except SyntaxError as error:
            offset = len(source.decode()[: error.offset - 1].encode()) if error.offset else len(source)
            reason = (error.msg or "").split(". ")[0]
            raise self._unsupported(offset, slice(None), f"this cannot be read ({reason})") from None

    def _as_python(self, mark: re.Match[bytes]) -> bytes:
        """Replace a backticked name or a line break with valid Python of the same length, so that offsets hold."""
        if mark["foreign"] or b"\0" in mark[0]:
            raise formula_error(self._setting, self._text, mark.start(), _LANGUAGE)
        return b"_" * len(mark[0]) if mark[0].startswith(b"`") else re.sub(rb"[\r\n\f]", b" ", mark[0])

    def _operands(self, node: ast.expr) -> Sequence[ast.expr]:
        """Return the nodes that must be evaluated before this one. Raise for syntax outside the language."""
        match node:
            case ast.Name() | ast.Constant():
                return ()
            case ast.UnaryOp() if type(node.op) in _OPERATORS:
                return [node.operand]
            case ast.BinOp() if type(node.op) in _OPERATORS:
                return [node.left, node.right]
            case ast.BoolOp():
                return node.values
            case ast.IfExp():
                return [node.body, node.test, node.orelse]
            case ast.Call() if _is_window(node):
                return ()
            case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[ast.Call(func=ast.Name(id="list"))]):
                return [node.left]
            case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[listed]):
                if not isinstance(listed, ast.List | ast.Tuple | ast.Set):
                    raise self._error_at(listed, 'in takes a list of numbers or quoted texts, such as ["DE", "FR"]')
                return [node.left]
            case ast.Compare() if all(type(operator) in _OPERATORS for operator in node.ops):
                return [node.left, *node.comparators]
            case ast.Call(func=ast.Name(id=name), keywords=[]) if name in FUNCTIONS:
                variadic = name in ("min", "max")
                if len(node.args) < FUNCTIONS[name] or (len(node.args) > FUNCTIONS[name] and not variadic):
                    count = "two values or more" if variadic else "one value" if FUNCTIONS[name] == 1 else "two values"
                    raise self._error_at(node, f"{name} takes {count}")
                return node.args
        raise self._unsupported(node.col_offset, _source_offsets(node), "this is not part of the language")

    def _add_steps(self, node: ast.expr, operands: list[int]) -> int:
        """Append the steps for a node whose operands are done, and return the index of its result."""
        match node:
            case ast.Name():
                return self._add(node, Step("column", value=self._column_name(node)))
            case ast.Constant():
                return self._add(node, Step("literal", value=self._literal(node)))
            case ast.UnaryOp():
                return self._add(node, Step(_OPERATORS[type(node.op)], (operands[0],)))
            case ast.BinOp() | ast.BoolOp():
                return self._add_chain(node, _OPERATORS[type(node.op)], operands)
            case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[ast.List() | ast.Tuple() | ast.Set() as items]):
                is_in = self._add(items, Step("in", (operands[0],), tuple(map(self._literal, items.elts))))
                return is_in if isinstance(node.ops[0], ast.In) else self._add(node, Step("not", (is_in,)))
            case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[ast.Call() as call]):
                answer = self._add_fetched(call, self._listed(node.left, call))
                is_in = self._add(node, Step("listed", (operands[0], answer)))
                return is_in if isinstance(node.ops[0], ast.In) else self._add(node, Step("not", (is_in,)))
            case ast.Call(func=ast.Name(id=name)) if _is_window(node):
                return self._add_fetched(node, self._window(node, name))
            case ast.Compare():
                return self._add_chain(node, "and", list(self._add_comparisons(node, operands)))
            case ast.Call(func=ast.Name(id=name)):
                many = len(operands) > 1
                return self._add_chain(node, name, operands) if many else self._add(node, Step(name, (operands[0],)))
        return self._add(node, Step("if", tuple(operands)))

    def _add_fetched(self, node: ast.expr, fetch: Window | Listed) -> int:
        self._fetched[name := fetch.spelled()] = fetch
        return self._add(node, Step("column", value=name))

    def _window(self, node: ast.Call, function: str) -> Window:
        """Read a window's call. Its value and its keys are formulas of their own."""
        arguments, takes = {keyword.arg: keyword.value for keyword in node.keywords}, WINDOW_FUNCTIONS[function]
        if len(node.args) != takes or len(node.keywords) != 2 or set(arguments) != {"by", "over"}:
            raise self._error_at(node, f'write a window as {function}({"VALUE, " * takes}by=COLUMN, over="1h")')
        by, over = arguments["by"], arguments["over"]
        length = str(over.value) if isinstance(over, ast.Constant) else ""
        if not (duration := parse_duration(length)):
            raise self._error_at(over, 'over takes a length of time above 0 in quotes, such as "10min", "12h" or "30d"')
        keys = by.elts if isinstance(by, ast.List | ast.Tuple) and by.elts else [by]
        parts = []
        for part in (*node.args, *keys):
            if any(map(_is_window, ast.walk(part))):
                raise self._error_at(part, "a window cannot hold another window")
            parts.append(formula := parse(self._bytes[_source_offsets(part)].decode(), self._setting))
            if formula.fetched or not formula.columns:
                raise self._error_at(part, "a window's value and keys are columns, without quotes, or formulas of them")
        return Window(function, parts[0] if takes else None, tuple(parts[takes:]), duration.total_seconds(), length)

    def _listed(self, subject: ast.expr, call: ast.Call) -> Listed:
        match subject, call:
            case ast.Name(), ast.Call(args=[ast.Constant(value=str(name))], keywords=[]):
                if not LIST_NAME.fullmatch(name):
                    raise self._error_at(call, LIST_NAME_RULE)
                return Listed(self._column_name(subject), name)
        raise self._error_at(subject, 'write the test of a list as COLUMN in list("NAME")')

    def _add_comparisons(self, node: ast.Compare, operands: list[int]) -> Iterator[int]:
        for i, operator in enumerate(node.ops):
            yield self._add(node, Step(_OPERATORS[type(operator)], (operands[i], operands[i + 1])))

    def _add_chain(self, node: ast.expr, operation: str, operands: list[int]) -> int:
        """Fold a binary operation over the operands from the left, and return the index of the last step."""
        result, *others = operands
        for other in others:
            result = self._add(node, Step(operation, (result, other)))
        return result

    def _add(self, node: ast.expr, step: Step) -> int:
        """Append a step with its position in the text, and return its index."""
        self._steps.append(step)
        self._spans.append(_source_offsets(node))
        return len(self._steps) - 1

    def _column_name(self, node: ast.Name) -> str:
        # As it was typed: Python's parser respells some letters, such as the micro sign.
        name = self._bytes[_source_offsets(node)].decode()
        if name.lower() in _NOT_NAMES:
            raise self._error_at(node, "a number must be finite; if this is a column, put its name in backticks")
        return name[1:-1] if name[0] == name[-1] == "`" else name

    def _literal(self, node: ast.expr) -> Literal:
        match node:
            case ast.Constant(value=str() | bool() as value):
                if value == "":
                    raise self._error_at(node, "empty text is a missing value; write missing(COLUMN)")
                # Python would join "DE" "FR" into one text, and a list would silently lose both.
                if isinstance(value, str) and not _ONE_TEXT.fullmatch(self._bytes[_source_offsets(node)]):
                    raise self._error_at(node, "write each text in one pair of quotes, with commas between them")
                return value
            case ast.Constant(value=int() | float() as number):
                if not abs(number) <= LARGEST:
                    raise self._error_at(node, f"a number may be at most {LARGEST:g}")
                # A card's number keeps all its digits.
                return number if abs(number) >= EXACT else float(number)
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float()) as positive):
                return -float(self._literal(positive))
        raise self._unsupported(node.col_offset, _source_offsets(node), "this must be a number or quoted text")

    def _unsupported(self, offset: int, span: slice, what: str) -> InputError:
        """Build the error for unsupported syntax, with advice if it looks like a habit from SQL, C or spreadsheets."""
        bare = re.sub(_QUOTED, b"_", self._bytes[span], flags=re.DOTALL)
        advice = next((advice for habit, advice in _HABITS.items() if re.search(habit, bare)), _LANGUAGE)
        return formula_error(self._setting, self._text, offset, f"{what}; {advice}")

    def _error_at(self, node: ast.expr, rule: str) -> InputError:
        return formula_error(self._setting, self._text, node.col_offset, rule)

    def _too_long_error(self) -> InputError:
        return InputError(f"{self._setting} has too many parts: at most {MOST_STEPS:,}, of which a list is one")


def _is_window(node: ast.AST) -> bool:
    """Whether a node calls a window function. `min` and `max` are windows only if they have keywords."""
    match node:
        case ast.Call(func=ast.Name(id=name)):
            return name in WINDOW_FUNCTIONS and (bool(node.keywords) or name not in FUNCTIONS)
    return False


def _source_offsets(node: ast.expr) -> slice:
    return slice(node.col_offset, node.end_col_offset)
