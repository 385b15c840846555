"""From a request's fields to the columns that a model reads, where formulas stand between them."""

from collections.abc import Mapping, Sequence

from breakeven.errors import InputError
from breakeven.features.formulas.program import Compiler, Program
from breakeven.features.formulas.syntax import Formula, parse
from breakeven.features.formulas.values import text_value
from breakeven.features.schema import Feature, Schema, Variable
from breakeven.features.values import UNSEEN


class Derivation:
    """What the features and the policy's columns need: the `derived` variables, in order, and `fields` to read."""

    def __init__(self, schema: Schema, policy_columns: Sequence[str]) -> None:
        self._schema, self._policy_columns = schema, policy_columns
        read, features = dict.fromkeys(policy_columns), set(schema.names)
        self.derived: dict[str, Formula] = {}
        for variable in reversed(schema.variables):
            if variable.formula is not None and (variable.name in read or variable.name in features):
                formula = parse(variable.formula)
                self.derived = {variable.name: formula} | self.derived
                read = dict.fromkeys(formula.columns) | read
        self.fields: dict[str, Variable] = {name: schema.variable(name) for name in read if name not in self.derived}

    def program(
        self, cells: Sequence[str], missing: Mapping[str, Sequence[float]], extra: Sequence[str]
    ) -> Program | None:
        """Computes from `cells` the features, the policy's columns and the `extra` fields. None if nothing is derived.

        A category that formulas read or make is carried as its text's value, and gets its code here.
        """
        categories = [f for f in self._schema.features if f.kind == "category"]
        coded = {f.name: f for f in categories if f.name in self.fields or f.name in self.derived}
        if not self.derived and not coded:
            return None
        compiler = Compiler(cells)
        for name in filter(missing.get, self.fields):
            compiler.define(name, compiler.without(compiler.column(name), missing[name]))
        for name, formula in self.derived.items():
            compiler.define(name, compiler.formula(formula))
        features = [
            compiler.look_up(compiler.column(name), _codes(coded[name]), UNSEEN)
            if name in coded
            else compiler.column(name)
            for name in self._schema.names
        ]
        return compiler.program([*features, *map(compiler.column, (*self._policy_columns, *extra))])


def _codes(feature: Feature) -> dict[float, float]:
    codes: dict[float, float] = {}
    for code, level in enumerate(feature.levels):
        if (first := codes.setdefault(text_value(level), code)) != code:
            raise InputError(
                f'a formula cannot tell the levels "{feature.levels[int(first)]}" and "{level}" of {feature.name} '
                "apart. Spell them in one way"
            )
    return codes
