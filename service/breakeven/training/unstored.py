"""Give a version the fields, windows and lists that new rules read, without its training data."""

from collections.abc import Sequence
from dataclasses import replace

from breakeven.errors import InputError, option
from breakeven.features.formulas.checking import Finder
from breakeven.features.missing import MissingCode
from breakeven.features.text import fold
from breakeven.history.definitions import columns_read, with_text_keys
from breakeven.model.history import recorded_column, recorded_definitions
from breakeven.model.model import Model
from breakeven.model.provenance import NOT_IN_THE_DATA, ColumnUse
from breakeven.options.spec import Spec
from breakeven.policies.rules import PROBABILITY, or_outputs, ratings_beside


def with_fields(model: Model, fields: Sequence[str]) -> Model:
    """Record the `field` columns that the version's data lacked."""
    columns = list(model.provenance.columns)
    for name in fields:
        column = replace(model.provenance, columns=columns).column(name)
        if column is None:
            columns.append(ColumnUse(name, "category", "field", NOT_IN_THE_DATA))
        elif column.use == "target" or fold(name) in (fold(n) for n, _ in model.provenance.spec.definitions):
            raise InputError(f"{option('field', name)} is the target or a derived column; name another")
    return replace(model, provenance=replace(model.provenance, columns=columns))


def with_rule_columns(model: Model, spec: Spec, conditions: Sequence[tuple[str, str]]) -> tuple[Model, Finder]:
    """Add to the schema all that these conditions read, and return it with a finder of those columns.

    Without the data, nothing says that a column always has a value. So requests may leave out each one that is new.
    """
    schema, record = model.schema, model.provenance
    texts = [*(text for text, _ in conditions), *(text for _, text in spec.definitions)]
    definitions = recorded_definitions(schema, record, spec, texts)
    find = or_outputs(definitions.find, record.column_names)
    outputs = {PROBABILITY, *ratings_beside(record.column_names)}
    formulas = [definitions.read(text, asker, ["boolean"], find).formula for text, asker in conditions]
    derived = {name: str(variable.formula) for name, variable in definitions.variables.items()}
    read = columns_read((name for formula in formulas for name in formula.columns if name not in outputs), derived)
    variables, codes = {variable.name: variable for variable in schema.variables}, list(schema.missing_codes)
    with_values = {*model.request.kinds, *model.evidence.test.columns}
    for name in sorted(read - derived.keys()):
        if fold(name) == fold(spec.target):
            schema = replace(schema, target=name)
        elif variable := recorded_column(schema, record, name, texts):
            variables[name] = replace(variable, omissible=variable.omissible or name not in with_values)
            if name not in (*model.encoder.inputs, *model.context.roles):
                applying = (code for column, code in spec.missing_codes if fold(column) in ("", fold(name)))
                codes += [MissingCode(name, code) for code in applying]
    variables |= {name: v for name, v in definitions.variables.items() if name in read and name not in variables}
    schema = replace(schema, variables=tuple(variables.values()), missing_codes=tuple(dict.fromkeys(codes)))
    schema = with_text_keys(schema, [*formulas, *model.policy.formulas], model.request.kinds)
    return replace(model, predictor=replace(model.predictor, schema=schema)), definitions.find
