"""The contract with a model's callers: which fields a request's rows hold."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from breakeven.features.derivation import Derivation
from breakeven.features.schema import Kind, Schema


@dataclass(frozen=True)
class RequestFields:
    """The fields that a caller sends in each row.

    Every row must hold each field of `kinds`, with the numbers first, and those in `non_null` may not be null.
    `carried` fields may be left out, and are only passed on to the reply or the log. `omissible` ones may be left out
    too, but formulas read them, as null if they are. A row's id is in the first of `id_fields` that has a value: the
    model's id column, and then `id` if that name means nothing else. They are carried, unless the model reads them.
    """

    kinds: dict[str, Kind]
    non_null: frozenset[str]
    id_fields: tuple[str, ...]
    carried: tuple[str, ...]
    omissible: dict[str, Kind]

    @classmethod
    def of(cls, schema: Schema, derivation: Derivation, carried: Iterable[str], *, fetched: bool = True) -> Self:
        """Collect the request's fields: the features that are not derived, and the columns that formulas read.

        Without `fetched`, the windows and lists' tests are left out, as a server fetches them itself.
        """
        kinds: dict[str, Kind] = {f.name: f.kind for f in schema.features if f.name not in derivation.derived}
        for name, variable in derivation.fields.items():
            kinds.setdefault(name, "category" if variable.kind == "boolean" else variable.kind)
        kinds = {name: kind for name, kind in kinds.items() if fetched or name not in derivation.fetched}
        omissible = {name: kinds.pop(name) for name in list(kinds) if schema.variable(name).omissible}
        identifier, carried = schema.identifier or "id", tuple(carried)
        id_fields = (identifier,) if "id" in (identifier, *kinds, *omissible, *carried) else (identifier, "id")
        return cls(
            dict(sorted(kinds.items(), key=lambda item: item[1] != "number")),
            frozenset(schema.required or ()).intersection(kinds),
            id_fields,
            tuple(name for name in dict.fromkeys((*id_fields, *carried)) if name not in kinds),
            omissible,
        )

    @property
    def identifier(self) -> str:
        """The usual name of the field that holds a row's id."""
        return self.id_fields[0]
