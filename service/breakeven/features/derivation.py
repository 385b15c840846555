"""Computing a model's derived columns from a request's fields."""

from collections.abc import Mapping, Sequence

from breakeven.errors import InputError
from breakeven.features.formulas.program import Compiler, Program
from breakeven.features.formulas.syntax import Formula, Listed, Window, parse
from breakeven.features.formulas.values import text_value
from breakeven.features.schema import Feature, Schema, Variable
from breakeven.features.values import UNSEEN


class Derivation:
    """The `derived` variables that a model and its policy need, in dependency order, and the `fields` they read.

    Some of those fields are `fetched`: windows and lists' tests. The columns that these read are fields too.
    """

    def __init__(self, schema: Schema, policy_columns: Sequence[str]) -> None:
        self._schema, self._policy_columns = schema, policy_columns
        read, features = dict.fromkeys(policy_columns), set(schema.names)
        self.derived: dict[str, Formula] = {}
        self.fetched: dict[str, Window | Listed] = {}
        for variable in reversed(schema.variables):
            if variable.formula is not None and (variable.name in read or variable.name in features):
                formula = parse(variable.formula)
                if fetch := formula.only_fetch:
                    self.fetched = {variable.name: fetch} | self.fetched
                    read |= dict.fromkeys(name for name in (*fetch.columns, variable.name) if name != schema.target)
                else:
                    self.derived = {variable.name: formula} | self.derived
                    read = dict.fromkeys(formula.columns) | read
        self.fields: dict[str, Variable] = {name: schema.variable(name) for name in read if name not in self.derived}

    def program(
        self, inputs: Sequence[str], missing: Mapping[str, Sequence[float]], extra: Sequence[str]
    ) -> Program | None:
        """Compile a program from `inputs` to the features, policy columns and `extra` fields. None if none is needed.

        A category that formulas read or make is carried as its `text_value`, and gets its level's code here.
        """
        categories = [f for f in self._schema.features if f.kind == "category"]
        coded = {f.name: f for f in categories if f.name in self.fields or f.name in self.derived}
        if not self.derived and not coded:
            return None
        compiler = Compiler(inputs)
        for name in filter(missing.get, self.fields):
            compiler.define(name, compiler.replace_codes(compiler.column(name), missing[name]))
        for name, formula in self.derived.items():
            compiler.define(name, compiler.formula(formula))
        features = [
            compiler.look_up(compiler.column(name), _codes_by_text_value(coded[name]), UNSEEN)
            if name in coded
            else compiler.column(name)
            for name in self._schema.names
        ]
        return compiler.program([*features, *map(compiler.column, (*self._policy_columns, *extra))])


def _codes_by_text_value(feature: Feature) -> dict[float, float]:
    """Map each level's `text_value` to its code. Raise if two levels look alike to formulas."""
    codes: dict[float, float] = {}
    for code, level in enumerate(feature.levels):
        if (first := codes.setdefault(text_value(level), code)) != code:
            raise InputError(
                f'a formula cannot tell the levels "{feature.levels[int(first)]}" and "{level}" of {feature.name} '
                "apart. Spell them in one way"
            )
    return codes
