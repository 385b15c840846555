"""Apply formulas to a table (`--derive` and `--where`), and record the columns that a version's formulas read."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from breakeven.compiled import Floats, Ints
from breakeven.errors import InputError, option
from breakeven.features.encoder import Encoder
from breakeven.features.formulas.checking import Finder, read_condition, read_formula
from breakeven.features.formulas.program import compile_formulas
from breakeven.features.formulas.syntax import Formula, parse
from breakeven.features.formulas.values import text_value
from breakeven.features.frames import encode_frame
from breakeven.features.schema import MOST_LEVELS_LISTED, ColumnKind, Schema, Variable
from breakeven.features.text import MISSING, fold
from breakeven.history.definitions import columns_read
from breakeven.options.spec import Spec
from breakeven.tables import Table
from breakeven.tables.numbers import narrowed

# An example value must be too common to be one customer's.
_FEWEST_WITH_THE_EXAMPLE = 10


def with_derived(table: Table, variable: Variable) -> Table:
    """Compute a derived column from those that the table already has. A condition becomes 1 or 0."""
    formula = parse(str(variable.formula))
    column = narrowed(pl.Series(variable.name, evaluate(table, formula)).fill_nan(None))
    if variable.kind == "category":
        kind = read_formula(formula.text, "", table.variable, ["number", "boolean", "category"], fetching=True).kind
        column = _as_text(column.cast(pl.Float64), table, formula) if kind == "category" else column.cast(pl.String)
    return table.with_derived(column, variable.kind, formula.text)


def with_training_formulas(table: Table, spec: Spec, trained: Spec) -> Spec:
    """Give `spec` the `derive` and `where` of `trained` that the table has columns for. A log export may lack some."""
    present, derive = set(map(fold, (*table.frame.columns, *trained.field))), []

    def can_read(formula: str) -> bool:
        return present.issuperset(map(fold, parse(formula).sources))

    for text, (name, formula) in zip(trained.derive, trained.definitions, strict=True):
        is_logged = name not in table.derived and parse(formula).only_fetch
        if (fold(name) not in present or is_logged) and can_read(formula):
            derive.append(text)
            present.add(fold(name))
    where = trained.where if trained.where and can_read(trained.where) else None
    return replace(spec, derive=tuple(derive), where=where)


def predictors(table: Table, spec: Spec) -> Finder:
    """Return a column look-up for formulas that refuses the target, which is unknown when a decision is made."""

    def find(name: str, asker: str) -> tuple[str, ColumnKind]:
        column, kind = table.variable(name, asker)
        if fold(column) == fold(spec.target):
            raise InputError(f"{asker} uses the target {column}, which is not known when the decision is made")
        return column, kind

    return find


def population(table: Table, spec: Spec) -> tuple[Ints, dict[str, int]]:
    """Return the indices of the rows for which `where` is true, and the number of other rows by reason."""
    if spec.where is None:
        return np.arange(len(table.frame)), {}
    condition = read_condition(spec.where, option("where"), table.variable)
    results, text = evaluate(table, condition), condition.shortened()
    if not len(rows := np.flatnonzero(np.abs(results) > 0)):
        raise InputError(f"{option('where')} is true of no row: {text}")
    others = {f"where {text} is false": results == 0, f"where {text} meets a missing value": np.isnan(results)}
    return rows, {reason: int(mask.sum()) for reason, mask in others.items() if mask.any()}


def evaluate(table: Table, formula: Formula) -> Floats:
    return compile_formulas([formula], formula.columns).run(values_of(table, formula.columns))[:, 0]


def values_of(table: Table, names: Sequence[str], schema: Schema | None = None) -> Floats:
    """Encode the named columns as formula values, as a request's fields are. `schema` overrides their kinds."""
    if not names:
        return np.empty((len(table.frame), 0))
    schema = schema or Schema((), variables=tuple(column_as_variable(table, name) for name in names))
    with table.locating_errors():
        return encode_frame(Encoder(schema, names), table.frame.select(table.frame[name] for name in names)).values


def with_variables(schema: Schema, table: Table, policy_columns: Iterable[str], target: str) -> Schema:
    """Add to the schema a `Variable` for each column that its derived features or the policy read."""
    read = columns_read((*policy_columns, *(name for name in schema.names if name in table.derived)), table.derived)
    if target in read:
        schema, read = replace(schema, target=target), read - {target}
    known = {variable.name: variable for variable in schema.variables}
    variables = [
        known.get(name)
        or replace(
            column_as_variable(table, name), formula=table.derived.get(name), example=_example_value(table, name)
        )
        for name in table.frame.columns
        if name in read or name in known
    ]
    fields = {*schema.names, *read}
    codes = (*schema.missing_codes, *(code for code in table.missing_codes if code.column in fields))
    variables = [variable for variable in schema.variables if variable.name not in table.kinds] + variables
    return replace(schema, variables=tuple(variables), missing_codes=tuple(dict.fromkeys(codes)))


def column_as_variable(table: Table, name: str) -> Variable:
    """Describe a column for formulas: its kind, how its dates are read, and its levels that look missing."""
    column, kind = table.variable(name, "a formula")
    cells = table.frame[column]
    words = cells.filter(cells.str.to_lowercase().is_in(list(MISSING))).unique() if cells.dtype == pl.String else ()
    order, last_year = table.date_orders.get(column), table.last_years.get(column)
    omissible = column in table.omissible
    return Variable(name, kind, levels=tuple(sorted(words)), date_order=order, last_year=last_year, omissible=omissible)


def _example_value(table: Table, name: str) -> float | str | None:
    """Choose a value to show in example requests: a rounded median, or the commonest if many rows share it."""
    cells, kind = table.frame[name].drop_nulls(), table.variable(name, "a formula")[1]
    if cells.is_empty():
        return None
    if kind in ("number", "date"):
        middle = cells.sort()[len(cells) // 2]
        # To four digits, since a rule may read a column of card numbers.
        return float(f"{middle:.4g}") if kind == "number" else f"{middle:%Y-%m-%d}T12:00:00"
    commonest = cells.mode().sort()[0]
    shared = cells.n_unique() <= MOST_LEVELS_LISTED and (cells == commonest).sum() >= _FEWEST_WITH_THE_EXAMPLE
    return str(commonest).lower() if kind == "boolean" else str(commonest) if shared else "example"


def _as_text(values: pl.Series, table: Table, formula: Formula) -> pl.Series:
    """Decode a formula's numeric results to text, which can only be one of its literals or its columns' values."""
    texts = {text_value(text): text for text in texts_in(table, formula)}
    return values.replace_strict(texts, default=None, return_dtype=pl.String)


def texts_in(table: Table, formula: Formula) -> list[str]:
    """List the texts that a formula can give: the values of its columns of text, and its literals."""
    columns = (table.frame[name] for name in formula.columns if table.variable(name, "a formula")[1] == "category")
    texts = [str(text) for column in columns for text in column.drop_nulls().unique().sort()]
    return texts + [step.value for step in formula.steps if step.operation == "literal" and isinstance(step.value, str)]
