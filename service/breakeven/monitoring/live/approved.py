"""Predicted against observed on the mature cases that the policy itself approved.

The model's own inputs selected these cases, so its probabilities should hold on them, and no exploration is needed.
With more than two classes nothing is approved, and the tables hold every mature case and its likeliest class.
"""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np
import polars as pl

from breakeven.compiled import Floats
from breakeven.log.coverage import few_missing
from breakeven.log.replies import Withheld
from breakeven.log.versions import VersionTerms
from breakeven.model.model import Model
from breakeven.monitoring.live.figures import Approved, ApprovedBand, ApprovedRates
from breakeven.monitoring.live.ledger import Addition, Tables, block_effect, count, total
from breakeven.monitoring.live.pricing import PricedPage
from breakeven.stats.binned_auc import auc_with_interval, histogram_terms, ranking_of
from breakeven.stats.running_sums import sum_by
from breakeven.stats.significance import wilson_interval
from breakeven.stats.weights import decile_edges

_TABLES = ("approved", "approved_blocks", "approved_ranks")


def deciles_of_test_rows(model: Model) -> Floats:
    """Return the edges of the test rows' deciles of probability, which stay fixed over time."""
    test = model.evidence.test
    return np.unique(decile_edges(test.probabilities.max(axis=1), test.weights))


def approved_terms(page: PricedPage, version: VersionTerms, subject: Model, deciles: Floats) -> Iterator[Addition]:
    """Yield what a page adds to this module's tables. The bands are the grades of `subject`, or else `deciles`."""
    eligible = pl.col("in_actual") & pl.col("mature") & ~pl.col("withdrawn")
    if version.approving is not None:
        eligible &= (pl.col("chosen") == version.approving) & (pl.col("action") == version.approving)
    page = page.where(eligible & ((len(version.classes) == 2) == (len(subject.classes) == 2)))
    (predicted, positive), known = page.calibration, page.classes >= 0
    assumed, rating = page.cases["assumed"].to_numpy(), subject.policy.rating
    bands = rating.grades_of(predicted) if rating.grades else deciles.searchsorted(predicted, side="right")
    cases = page.cases.select("row", "version", "day", "block", band=pl.Series(bands, dtype=pl.Int64))
    rates = {"rows": known, "positives": positive}
    sums = {
        "due": np.ones(len(page)),
        "predicted": predicted * known,
        "reported": known & ~assumed,
        # The chance that a case whose outcome is assumed was really of the other class, and should have been reported.
        "unreported_chance": np.abs(predicted - positive) * assumed,
    }
    yield Addition("approved", cases.drop("block").hstack(pl.DataFrame(rates | sums)), ("version", "day", "band"))
    blocks = cases.select("row", "band", "block").hstack(pl.DataFrame(rates))
    yield Addition("approved_blocks", blocks.filter(page.cases["group_value"].is_not_null()), ("band",), "block")
    ranks = cases.select("row", "band").hstack(histogram_terms(predicted, positive, np.ones(len(page))))
    yield Addition("approved_ranks", ranks.filter(known), ("band",), "bin")


def approved_figures(sums: Tables, subject: Model, deciles: Floats) -> Approved:
    """Compute `approved` from sums that are labelled by version."""
    sums = {name: sums[name] for name in _TABLES}
    versions = sorted(sums["approved"]["version"].unique())
    by_version = {version: approved_rates(_where(sums, pl.col("label") == version)) for version in versions}
    # A version whose outcomes were never recorded must not hide those of the others.
    if approved_rates(sums)["withheld"] and (usable := [n for n in versions if not by_version[n]["withheld"]]):
        sums = _where(sums, pl.col("label").is_in(usable))
    grades = subject.policy.rating.grades
    edges = [grade.up_to for grade in grades[:-1]] if grades else deciles.tolist()
    bands: list[ApprovedBand] = [
        {"from": low, "to": high, **approved_rates(_where(sums, pl.col("band") == band))}
        for band, (low, high) in enumerate(pairwise([0.0, *edges, 1.0]))
    ]
    return {
        **approved_rates(sums),
        "by_version": {str(version): rates for version, rates in by_version.items()},
        "by_grade": {grade.name: band for grade, band in zip(grades, bands, strict=True)} if grades else None,
        "by_decile": None if grades else bands,
    }


def approved_rates(sums: Tables) -> ApprovedRates:
    """Compare the predicted and observed rates, unless too many of the cases lack an outcome."""
    table = sums["approved"]
    due, rows = count(table, "due"), count(table, "rows")
    figures: ApprovedRates = {
        "cases": due,
        "rows": rows,
        "predicted_rate": None,
        "observed_rate": None,
        "observed_rate_interval": None,
        "auc": None,
        "auc_interval": None,
        "withheld": None if few_missing(rows, due) else Withheld.MISSING if rows else Withheld.NO_OUTCOMES,
    }
    if rows and not figures["withheld"]:
        observed, effect = total(table, "positives") / rows, customer_effect(sums)
        figures["predicted_rate"], figures["observed_rate"] = total(table, "predicted") / rows, observed
        figures["observed_rate_interval"] = wilson_interval(observed, rows / effect)
        ranking = ranking_of(sum_by(sums["approved_ranks"], ["bin"]))
        figures["auc"], figures["auc_interval"] = auc_with_interval([ranking], effect)
    return figures


def customer_effect(sums: Tables) -> float:
    """Return how many approved cases are worth one independent case, given that customers come back."""
    blocks = sums["approved_blocks"].select("block", hits="positives", trials="rows")
    return block_effect(blocks, total(blocks, "trials"))


def _where(sums: Mapping[str, pl.DataFrame], condition: pl.Expr) -> Tables:
    return {name: table.filter(condition) for name, table in sums.items()}
