"""How training read its table, so that a later one is read in the same way, whatever rows it happens to hold."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from breakeven.features.formulas.syntax import Formula, parse
from breakeven.features.text import fold
from breakeven.options.reading import DATE_ORIGINS

if TYPE_CHECKING:
    from breakeven.model.model import Model


@dataclass(frozen=True)
class Precedent:
    """How training read each column, so that later tables are read alike. Fields are keyed by folded column name.

    `levels` are the values that a category is known to take. `last_years` are as in `Variable`.
    `origins` are the days from which day numbers count.
    """

    numbers: frozenset[str] = frozenset()
    levels: Mapping[str, Iterable[Any]] = field(default_factory=dict)
    last_years: Mapping[str, int | None] = field(default_factory=dict)
    origins: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of_fields(cls, kinds: Mapping[str, str]) -> Self:
        """Build a precedent that says only which fields are numbers and which are categories."""
        numbers = frozenset(fold(name) for name, kind in kinds.items() if kind == "number")
        return cls(numbers, {fold(name): () for name, kind in kinds.items() if kind == "category"})

    @classmethod
    def of_model(cls, model: "Model") -> Self:
        """Record how a model's columns were read: their kinds, levels, centuries and date origins."""
        schema, record, by_kind = model.schema, model.provenance, cls.of_fields(model.encoder.inputs)
        formulas = [parse(variable.formula) for variable in schema.variables if variable.formula]
        formulas += [*model.policy.costs.formulas.values(), *(rule.condition for rule in model.policy.rules)]
        levels: dict[str, list[Any]] = {name: [] for name in by_kind.levels}
        for name, values in (*((feature.name, feature.levels) for feature in schema.features), *_literals(formulas)):
            levels.get(fold(name), []).extend(values)
        origins = {
            fold(column.name): origin
            for column in record.columns
            for origin in DATE_ORIGINS
            if origin == record.spec.reading.date_origin or origin_note(origin) in (column.note or "")
        }
        last_years = {fold(column.name): column.last_year for column in schema.variables if column.kind == "date"}
        return cls(by_kind.numbers, levels, last_years, origins)

    def __or__(self, later: Self) -> "Precedent":
        """Merge the precedents of two models that read one table. Where both know a column, `later` wins."""
        return Precedent(
            self.numbers | later.numbers,
            {**self.levels, **later.levels},
            {**self.last_years, **later.last_years},
            {**self.origins, **later.origins},
        )


NO_PRECEDENT = Precedent()


def origin_note(origin: str) -> str:
    """The note on a column of day numbers. It is the only record of the origin in registry formats 1 and 2."""
    return f"dates written as days since {origin[:4]}"


def _literals(formulas: Iterable[Formula]) -> Iterator[tuple[str, Iterable[Any]]]:
    """Each column that a formula tests for equality, with the values that it is tested against."""
    for formula in formulas:
        for step in formula.steps:
            if step.operation in ("in", "==", "!="):
                operands = [formula.steps[index] for index in step.operands]
                literals = [operand.value for operand in operands if operand.operation == "literal"]
                values = step.value if isinstance(step.value, tuple) else literals
                yield from ((str(operand.value), values) for operand in operands if operand.operation == "column")
