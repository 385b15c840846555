"""Formulas compiled to one list of instructions, and the kernel that runs it on one row or on millions."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from breakeven.compiled import Floats, Ints, kernel
from breakeven.features.formulas.rounding import GRIDS, PRECISION, compares_two_results
from breakeven.features.formulas.syntax import Formula, Literal
from breakeven.features.formulas.values import text_value

_OPERATIONS = ["load", "look-up", "if", "and", "or", "missing", "not", "+", "-", "*", "/"]
_LOAD, _LOOK_UP, _IF, _AND, _OR, _MISSING, _NOT, _ADD, _SUBTRACT, _MULTIPLY, _DIVIDE = range(11)
_OPERATIONS += ["<", "==", "<=", ">", "!=", ">="]
_LESS, _AT_LEAST = 11, 16
_OPERATIONS += ["min", "max", "negative", "positive", "abs", "log", "sqrt", "**", "days", "hour", "weekday", "month"]
_MIN, _MAX, _NEGATIVE, _POSITIVE, _ABS, _LOG, _SQRT, _POWER, _DAYS, _HOUR, _WEEKDAY, _MONTH = range(17, 29)
_DAY, _BLOCK = 86_400, 128


@dataclass(frozen=True, slots=True)
class Program:
    """Compiled formulas. Each instruction is an operation, the register that it writes, and three arguments.

    `registers` start with the constants. A look-up's arguments are a register, then where its sorted keys start in
    `tables` and how many there are; their results follow them, and then the result for any other key.
    """

    instructions: Ints
    registers: Floats
    tables: Floats
    outputs: Ints

    def run(self, values: Floats) -> Floats:
        """Evaluate the formulas on a (rows, input columns) matrix, giving a (rows, outputs) matrix."""
        return self.run_flat(values.ravel(), len(values), values.shape[1], 1)

    def run_flat(self, values: Floats, rows: int, row_step: int, column_step: int) -> Floats:
        """Evaluate the formulas on a flat array, in which a cell is at `row * row_step + column * column_step`."""
        return _run(values, rows, row_step, column_step, self.instructions, self.registers, self.tables, self.outputs)


def compile_formulas(formulas: Iterable[Formula], columns: Sequence[str]) -> Program:
    """Compile formulas over these columns into one program, with an output for each.

    >>> from breakeven.features.formulas.syntax import parse
    >>> compile_formulas([parse("a / b"), parse("a > 1 or b > 1")], "ab").run(np.array([[3.0, 0.0]])).tolist()
    [[nan, 1.0]]
    """
    compiler = Compiler(columns)
    return compiler.program([compiler.formula(formula) for formula in formulas])


def evaluate(formula: Formula, columns: Mapping[str, Floats]) -> Floats:
    """Evaluate one formula on encoded columns."""
    values = np.column_stack([columns[name] for name in formula.columns])
    return compile_formulas([formula], formula.columns).run(values)[:, 0]


class Compiler:
    """Builds a `Program`, computing repeated subexpressions once. Methods return the register of their result."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._column_indices = {name: column_index for column_index, name in enumerate(columns)}
        self._named: dict[str, int] = {}
        self._emitted: dict[tuple[int, ...], int] = {}
        self._registers: list[float] = []
        self._tables: list[float] = []

    def column(self, name: str) -> int:
        return self._named[name] if name in self._named else self._emit(_LOAD, self._column_indices[name])

    def define(self, name: str, register: int) -> None:
        self._named[name] = register

    def formula(self, formula: Formula) -> int:
        """Emit a formula's steps, and return the register of its result."""
        results: list[int] = []
        for step in formula.steps:
            operation, operands, value = step
            registers = [results[index] for index in operands]
            if operation == "column":
                results.append(self.column(str(value)))
            elif operation == "listed":
                results.append(self._listed(*registers))
            elif isinstance(value, tuple):
                results.append(self.look_up(registers[0], dict.fromkeys(map(_as_compared, value), 1.0), 0.0))
            elif value is not None:
                results.append(self._new_register(text_value(value) if isinstance(value, str) else float(value)))
            else:
                if compares_two_results(step, formula.steps):
                    registers = [self._emit(_SUBTRACT, *registers), self._new_register(0.0)]
                elif operation in ("==", "!="):
                    literals = (formula.steps[index].value for index in operands)
                    registers = [
                        self._new_register(_as_compared(literal)) if type(literal) is int else register
                        for literal, register in zip(literals, registers, strict=True)
                    ]
                results.append(self._emit(_OPERATIONS.index(operation), *registers))
        return results[-1]

    def look_up(self, register: int, results: Mapping[float, float], otherwise: float) -> int:
        """Emit a table look-up of a register's value, and return the register of the result."""
        start, keys = len(self._tables), sorted(results)
        self._tables += [*keys, *map(results.__getitem__, keys), otherwise]
        return self._emit(_LOOK_UP, register, start, len(keys))

    def replace_codes(self, register: int, codes: Iterable[float], replacement: float = math.nan) -> int:
        is_code = self.look_up(register, dict.fromkeys(codes, 1.0), 0.0)
        return self._emit(_IF, self._new_register(replacement), is_code, register)

    def program(self, outputs: Sequence[int]) -> Program:
        """Pack what has been emitted into a `Program` whose outputs are these registers."""
        instructions = [(operation, target, *others) for (operation, *others), target in self._emitted.items()]
        return Program(
            np.array(instructions, np.int64).reshape(-1, 5),
            np.array(self._registers, np.float64),
            np.array(self._tables, np.float64),
            np.array(outputs, np.int64),
        )

    def _listed(self, subject: int, answer: int) -> int:
        """Emit a list's test: missing if its subject is, and false if no answer was fetched, as for an empty list."""
        found = self._emit(_IF, self._new_register(0.0), self._emit(_MISSING, answer), answer)
        return self._emit(_IF, subject, self._emit(_MISSING, subject), found)

    def _emit(self, operation: int, *arguments: int) -> int:
        """Return the register for this operation's result. An identical earlier instruction is reused."""
        # Pad to three arguments by repeating the first, so that the kernel can test two for NaN in any operation.
        key = (operation, *arguments, *arguments[:1] * (3 - len(arguments)))
        if key not in self._emitted:
            self._emitted[key] = self._new_register(math.nan)
        return self._emitted[key]

    def _new_register(self, start: float) -> int:
        self._registers.append(start)
        return len(self._registers) - 1


def _as_compared(literal: Literal) -> float:
    """Encode a literal for an equality test. An integer too long for a float, such as a card number, counts as text."""
    return literal if isinstance(literal, float) else text_value(literal)


@kernel
def _run(
    values: Floats,
    rows: int,
    row_step: int,
    column_step: int,
    instructions: Ints,
    constants: Floats,
    tables: Floats,
    outputs: Ints,
) -> Floats:
    """Run a program one instruction at a time on each block of rows, so that each loop works on values in the cache."""
    block = max(min(rows, _BLOCK), 1)
    results, registers = np.empty((rows, len(outputs))), np.empty((len(constants), block))
    for i, constant in enumerate(constants):
        registers[i] = constant
    for start in range(0, rows, block):
        count = min(block, rows - start)
        for i in range(len(instructions)):
            operation, out = instructions[i, 0], np.uint64(instructions[i, 1])
            a, b, c = np.uint64(instructions[i, 2]), np.uint64(instructions[i, 3]), np.uint64(instructions[i, 4])
            if operation == _LOAD:
                for row in range(count):
                    registers[out, row] = values[np.uint64((start + row) * row_step + np.int64(a) * column_step)]
            elif operation == _LOOK_UP:
                for row in range(count):
                    registers[out, row] = _look_up(registers[a, row], tables, instructions[i, 3], instructions[i, 4])
            elif operation <= _NOT:
                for row in range(count):
                    registers[out, row] = _logic(operation, registers[a, row], registers[b, row], registers[c, row])
            elif operation <= _DIVIDE:
                for row in range(count):
                    registers[out, row] = _arithmetic(operation, registers[a, row], registers[b, row])
            elif operation <= _AT_LEAST:
                for row in range(count):
                    registers[out, row] = _comparison(operation, registers[a, row], registers[b, row])
            else:
                for row in range(count):
                    registers[out, row] = _apply_function(operation, registers[a, row], registers[b, row])
        for row in range(count):
            for output in range(len(outputs)):
                results[start + row, output] = registers[np.uint64(outputs[output]), row]
    return results


@kernel
def _look_up(key: float, tables: Floats, start: int, count: int) -> float:
    """Binary-search a look-up table for `key`, and return its result or the table's default. NaN stays NaN."""
    low, high = start, start + count
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if tables[np.uint64(middle)] < key else (low, middle)
    found = low < start + count and tables[low] == key
    return key if math.isnan(key) else float(tables[low + count if found else start + 2 * count])


@kernel
def _logic(operation: int, a: float, b: float, c: float) -> float:
    """Apply and, or, not, if or missing, the only operations that can resolve a NaN. `|` and `&` avoid branches."""
    unknown = math.isnan(a) | math.isnan(b)
    if operation == _AND:
        return 0.0 if (a == 0) | (b == 0) else math.nan if unknown else 1.0
    if operation == _OR:
        return 1.0 if (abs(a) > 0) | (abs(b) > 0) else math.nan if unknown else 0.0
    if operation == _IF:
        return b if math.isnan(b) else a if b else c
    return 1.0 * unknown if operation == _MISSING else math.nan if unknown else 1.0 * (a == 0)


@kernel
def _arithmetic(operation: int, a: float, b: float) -> float:
    """Add, subtract, multiply or divide, and correct the binary rounding error."""
    if operation <= _SUBTRACT:
        return _as_decimal(a + b if operation == _ADD else a - b, abs(a) + abs(b))
    result = a * b if operation == _MULTIPLY else a / b
    return _as_decimal(result, abs(result))


@kernel
def _as_decimal(result: float, size: float) -> float:
    """Round a result to a short decimal, if the two differ only by rounding (see rounding.py). Infinity becomes NaN."""
    scale = math.nan
    for limit, steps_per_unit in GRIDS:
        scale = steps_per_unit if size < limit else scale
    # Adding 0 turns a negative zero into 0.
    decimal: float = np.rint(result * scale) / scale + 0.0
    return decimal if abs(decimal - result) * PRECISION <= size else result if abs(result) < math.inf else math.nan


@kernel
def _comparison(operation: int, a: float, b: float) -> float:
    """Compare two values, giving 1, 0 or NaN. Operations are numbered so that 3 bits mean less, equal and greater."""
    true = (operation - _LESS + 1) & ((a < b) + 2 * (a == b) + 4 * (a > b))
    return math.nan if math.isnan(a) | math.isnan(b) else 1.0 * (true != 0)


@kernel
def _apply_function(operation: int, a: float, b: float) -> float:
    """Apply one of the language's numeric or date functions. A NaN argument gives NaN."""
    if math.isnan(a) | math.isnan(b):
        return math.nan
    if operation <= _MAX:
        return min(a, b) if operation == _MIN else max(a, b)
    if operation <= _ABS:
        return -a if operation == _NEGATIVE else abs(a) if operation == _ABS else a
    if operation <= _POWER:
        result = math.log(a) if operation == _LOG else math.sqrt(a) if operation == _SQRT else math.pow(a, b)
        return _as_decimal(result, abs(result))
    if operation == _DAYS:
        return (b - a) / _DAY
    day, second = divmod(math.floor(a), _DAY)
    if operation == _HOUR:
        return second // 3600
    # The first of January 1970 was a Thursday.
    return (day + 3) % 7 + 1 if operation == _WEEKDAY else _month(day)


@kernel
def _month(day: int) -> int:
    """The month, 1 to 12, of a day counted from 1970."""
    # Count from 1 March of the year 0, so that a leap day ends its year, its four years and its 400.
    day = (day + 719_468) % 146_097
    day -= 36_524 * min(day // 36_524, 3)
    day %= 1461
    day -= 365 * min(day // 365, 3)
    # From March on, each five months have 153 days.
    return ((5 * day + 2) // 153 + 2) % 12 + 1
