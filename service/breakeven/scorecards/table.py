"""A stored scorecard, as a table or as SQL."""

import os
from pathlib import Path

import polars as pl

from breakeven.drafts import drafting
from breakeven.errors import InputError, option
from breakeven.model.card import Line
from breakeven.model.model import Named
from breakeven.registry.catalog import DEFAULT_REGISTRY
from breakeven.registry.store import Location
from breakeven.registry.versions import load
from breakeven.scorecards.sql import as_sql
from breakeven.tables.writing import write_table


class Scorecard(Named):
    """A scorecard's scale, its bins and the SQL expression that computes its points."""

    points: float  # The points at `odds`.
    odds: float  # Good rows to each bad one.
    pdo: float  # The points that double the odds.
    bins: list[Line]
    sql: str
    supplied: dict[str, str]  # The formulas, by name, of derived columns that `sql` cannot compute and so reads.


def scorecard(
    name: str | None = None,
    *,
    output: str | os.PathLike[str] | None = None,
    registry: Location = DEFAULT_REGISTRY,
    version: int | None = None,
) -> Scorecard:
    """Return a scorecard's bins and its SQL. An `output` ending in .csv gets the bins, and one in .sql the SQL."""
    suffix = Path(output or "").suffix.lower()
    if output is not None and suffix not in (".csv", ".sql"):
        raise InputError(f"{option('output', os.fspath(output))} must end in .csv for the table, or .sql")
    model = load(name, registry=registry, version=version)
    card, scale = model.provenance.fit.get("card"), model.policy.rating.scale
    if card is None or scale is None:
        raise InputError(
            f"{model.name} version {model.version} is not a scorecard, but {model.provenance.chosen}. "
            f"Train one with {option('model', 'scorecard')}"
        )
    bins, (sql, supplied) = list(card.lines(model.schema)), as_sql(model, card)
    if output is not None and suffix == ".csv":
        write_table([pl.DataFrame(bins, infer_schema_length=None)], output)
    elif output is not None:
        with drafting(output) as draft:
            draft.write_bytes(sql.encode())
    points, odds, pdo = scale.points, scale.odds, scale.pdo
    return {**model.named(), "points": points, "odds": odds, "pdo": pdo, "bins": bins, "sql": sql, "supplied": supplied}
