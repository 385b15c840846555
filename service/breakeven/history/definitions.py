"""Checking the derived columns, windows and lists that a user defines, before any of them is computed."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from breakeven.errors import InputError, option
from breakeven.features.dates import is_iso_date
from breakeven.features.formulas.checking import Checked, Finder, read_formula
from breakeven.features.formulas.syntax import Formula, Listed, Step, Window, parse, quoted
from breakeven.features.schema import ColumnKind, Schema, Variable
from breakeven.features.text import fold
from breakeven.options.exported import ORDER
from breakeven.options.spec import Spec

# Each window is read for every request, and logged with it.
MOST_WINDOWS = 200

_ANY_KIND: tuple[ColumnKind, ...] = ("number", "boolean", "category", "date")
_NUMBERS: tuple[ColumnKind, ...] = ("number", "boolean")
_VALUE_KINDS = dict.fromkeys(("sum", "mean"), _NUMBERS) | dict.fromkeys(("min", "max"), (*_NUMBERS, "date"))


class Definitions:
    """The variables that formulas define, in dependency order. `find_given` looks up a raw column of the data.

    Windows and list tests are `fetched`: their values come from outside the row. One that is written inside a larger
    formula becomes an `inline` variable, named by its text. Windows are rewritten in terms of raw columns, so that they
    mean the same in any version. `asker` is the option that a formula came from, for error messages.
    """

    def __init__(self, find_given: Finder, spec: Spec) -> None:
        self._find_given, self._spec = find_given, spec
        self.variables: dict[str, Variable] = {}
        self.fetched: dict[str, Window | Listed] = {}
        self.inline: set[str] = set()

    @property
    def windows(self) -> dict[str, Window]:
        return {name: fetch for name, fetch in self.fetched.items() if isinstance(fetch, Window)}

    def population(self) -> Formula | None:
        """Return `--where` in terms of raw columns, if it limits which earlier cases get an assumed outcome."""
        spec = self._spec
        if spec.where is None or spec.assume is None or spec.label_delay is None:
            return None
        formula = self.in_given_columns(spec.where, option("where")).formula
        return formula if formula.columns else None

    def derive(self, name: str, text: str) -> None:
        """Check and add a derived column."""
        asker = option("derive", name)
        formula = parse(text, asker)
        if isinstance(window := formula.only_fetch, Window):
            self._add_window(name, window, asker)
            return
        formula, kind = self.read(text, asker, ["number", "boolean", "category"])
        if any(isinstance(fetch, Listed) for fetch in formula.fetched.values()):
            raise InputError(f"{asker} cannot read a list, whose past contents are not known. Use it in a rule")
        if not formula.columns:
            raise InputError(f"{asker} reads no column, so it is the same for every row")
        self.variables[name] = Variable(name, self._stored_kind(name, kind), formula.text)

    def read(self, text: str, asker: str, kinds: Iterable[ColumnKind], find: Finder | None = None) -> Checked:
        """Check a formula, and add the windows and lists' tests that it holds. `find` replaces `self.find`."""
        for name, window in parse(text, asker).fetched.items():
            if isinstance(window, Window) and name not in self.variables:
                self._add_window(name, window, asker)
                self.inline.add(name)
        checked = read_formula(text, asker, find or self.find, tuple(kinds), fetching=True)
        for name, listed in checked.formula.fetched.items():
            if isinstance(listed, Listed):
                if listed.column in self.variables or self._find_given(listed.column, asker)[1] == "date":
                    raise InputError(f"{asker}: a list holds values as they are sent, not derived ones or dates")
                self.variables[name], self.fetched[name] = Variable(name, "number", name, omissible=True), listed
                self.inline.add(name)
        return checked

    def find(self, name: str, asker: str) -> tuple[str, ColumnKind]:
        """Find any column but the target, which is unknown when a decision is made."""
        column, kind = self._find_any(name, asker)
        if fold(column) == fold(self._spec.target):
            raise InputError(f"{asker} uses the target {column}, which is not known when the decision is made")
        return column, kind

    def in_given_columns(self, text: str, asker: str, kinds: Iterable[ColumnKind] = _ANY_KIND) -> Checked:
        """Check a formula that may read the target, and write each derived column in it out in full."""

        def written_out(step: Step) -> str | None:
            if step.operation != "column" or (variable := self.variables.get(str(step.value))) is None:
                return None
            if variable.name in self.fetched or parse(str(variable.formula)).fetched:
                raise InputError(f"{asker} reads {variable.name}, which depends on a window; a window cannot do that")
            return f"({self.in_given_columns(str(variable.formula), asker).formula.text})"

        formula, kind = read_formula(text, asker, self._find_any, tuple(kinds))
        return Checked(parse(formula.rewritten(written_out), asker), kind)

    def _find_any(self, name: str, asker: str) -> tuple[str, ColumnKind]:
        alike = (variable for variable in self.variables.values() if fold(variable.name) == fold(name))
        if variable := self.variables.get(name) or next(alike, None):
            return variable.name, variable.kind
        return self._find_given(name, asker)

    def _add_window(self, name: str, window: Window, asker: str) -> None:
        spec, kind = self._spec, "number"
        # Cases that come from the log bring their windows' values, and need neither a time nor a delay.
        computed = spec.time != ORDER
        if computed and (spec.time is None or self._find_given(spec.time, option("time"))[1] != "date"):
            raise InputError(f"{asker} has a window, which needs {option('time')} to name a column of dates or times")
        keys = tuple(self.in_given_columns(key.text, asker).formula for key in window.by)
        for column in (column for key in keys for column in key.columns):
            self.find(column, f"the key of {asker}")
        window = replace(window, by=keys)
        if window.value:
            value, kind = self.in_given_columns(window.value.text, asker, _VALUE_KINDS.get(window.function, _ANY_KIND))
            window = replace(window, value=value)
        if computed and fold(spec.target) in map(fold, window.columns) and spec.label_delay is None:
            raise InputError(
                f"{asker} has a window on the target, which needs {option('label_delay')}: how long an outcome takes "
                "to be known, such as 7d"
            )
        stored = self._stored_kind(name, kind if window.function in ("last", "min", "max") else "number")
        same = (other for other in self.fetched if self.fetched[other] == window and other not in self.inline)
        if (other := next(same, None)) and self.variables[other].kind == stored:
            self.variables[name] = Variable(name, stored, quoted(other))
            return
        if len(self.fetched) >= MOST_WINDOWS:
            raise InputError(f"{asker}: a version may have at most {MOST_WINDOWS} windows")
        self.variables[name], self.fetched[name] = Variable(name, stored, window.spelled()), window

    def _stored_kind(self, name: str, kind: str) -> ColumnKind:
        """The kind of a derived column. A condition becomes 1 or 0."""
        if kind == "category" or fold(name) in map(fold, self._spec.reading.categorical):
            return "category"
        return "date" if kind == "date" else "number"


def columns_read(names: Iterable[str], formulas: Mapping[str, str]) -> set[str]:
    """These columns, and all that they are derived from. `formulas` has each derived column after those it reads."""
    read = set(names)
    for name, text in reversed(list(formulas.items())):
        if name in read:
            read.update(((formula := parse(text)).only_fetch or formula).columns)
    return read


def with_text_keys(schema: Schema, policy_formulas: Iterable[Formula], fixed: Collection[str] = ()) -> Schema:
    """Make categories of the columns of numbers that are only matched, as windows' keys or in lists.

    A request may then hold a card's number of any length. Features and the `fixed` columns keep their kind.
    """
    formulas = [*policy_formulas, *(parse(variable.formula) for variable in schema.variables if variable.formula)]
    fetches = [fetch for formula in formulas for fetch in formula.fetched.values()]
    matched = {name for f in fetches for part in (f.by if isinstance(f, Window) else [f]) for name in part.columns}
    texts = [formula.text for formula in formulas]
    keys = {name for name in matched.difference(schema.names, fixed) if kind_by_use(name, texts) == "category"}
    variables = (
        replace(v, kind="category") if v.name in keys and v.kind == "number" and not v.formula else v
        for v in schema.variables
    )
    return replace(schema, variables=tuple(variables))


def kind_by_use(name: str, texts: Iterable[str]) -> ColumnKind:
    """Infer the kind of a field that the data lacks from what formulas do with it. Text suits any test of equality.

    >>> [kind_by_use(name, ["risk > 0.9 and vpn or device == 7"]) for name in ("risk", "vpn", "device")]
    ['number', 'boolean', 'category']
    """
    return next((kind for text in texts for kind in _kinds_needed(name, parse(text), "boolean")), "category")


def _kinds_needed(name: str, formula: Formula, as_whole: ColumnKind | None) -> Iterator[ColumnKind]:
    """Yield the kind that each use of a column in a formula needs. `as_whole` applies if it is the whole formula."""
    steps = formula.steps
    uses = {i for i, step in enumerate(steps) if step.operation == "column" and fold(str(step.value)) == fold(name)}
    if uses and len(steps) == 1 and as_whole:
        yield as_whole
    for operation, operands, _ in (step for step in steps if uses.intersection(step.operands)):
        has_date = any(isinstance(text := steps[index].value, str) and is_iso_date(text) for index in operands)
        if operation in ("and", "or", "not") or (operation == "if" and operands[1] in uses):
            yield "boolean"
        elif operation in ("hour", "weekday", "month", "days") or has_date:
            yield "date"
        elif operation not in ("==", "!=", "in", "listed", "missing", "if"):
            yield "number"
    for window in formula.fetched.values():
        for key in window.by if isinstance(window, Window) else ():
            yield from _kinds_needed(name, key, None)
        if isinstance(window, Window) and window.value:
            yield from _kinds_needed(name, window.value, "number" if window.function in _VALUE_KINDS else None)
