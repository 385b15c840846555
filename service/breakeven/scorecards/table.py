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
    """`points` stand for `odds` good rows to each bad one, and `pdo` more double those odds.

    `supplied` holds the formulas, by name, of the derived columns that `sql` cannot compute and so reads.
    """

    points: float
    odds: float
    pdo: float
    bins: list[Line]
    sql: str
    supplied: dict[str, str]


def scorecard(
    name: str | None = None,
    *,
    output: str | os.PathLike[str] | None = None,
    registry: Location = DEFAULT_REGISTRY,
    version: int | None = None,
) -> Scorecard:
    """The card's bins, and an SQL expression that gives `points`. `output` gets one or the other: .csv or .sql."""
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
    return {
        **model.named(),
        "points": scale.points,
        "odds": scale.odds,
        "pdo": scale.pdo,
        "bins": bins,
        "sql": sql,
        "supplied": supplied,
    }
