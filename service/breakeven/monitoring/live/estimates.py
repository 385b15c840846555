"""The figures of `/metrics` for a policy's own choices, estimated from the mature cases that have an outcome.

Each such case has its inverse-propensity weight, so that a few explored cases stand for all the declined ones.

The sums are in four tables, with these keys:

    choices   the policy's choice. It holds the coverage counts, and the terms of the bootstrap's prior
    blocks    the bootstrap's block, and a row (`side`) and column (`cell`) of the confusion matrix. With more than
              two classes there is one side, and unless the costs name actions, the cells are right and wrong
    matrix    the actual class and the choice, for the cases whose outcome counts
    ranks     the class (`output`) and the bin of its probability, for the AUC
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from breakeven.compiled import Bools, Floats, Ints
from breakeven.evaluation.figures import Figure, ModelFigures
from breakeven.evaluation.metrics import action_figures, confusion_matrix, money_terms
from breakeven.log.coverage import COUNTS, Coverage
from breakeven.model.model import Model
from breakeven.monitoring.live.ledger import Addition, Tables, block_effect, count, total
from breakeven.monitoring.live.pricing import PricedPage, of_choice
from breakeven.policies.costs import Costs
from breakeven.stats.binned_auc import auc_with_interval, histogram_terms, ranking_of
from breakeven.stats.bootstrap import REPLICATES, Resampled, resample_blocks
from breakeven.stats.rates import brier_terms, finite_or_none, log_loss_terms, ratio
from breakeven.stats.running_sums import sum_by


class Counted(NamedTuple):
    """For each case of a page: the policy's choice, whether its outcome counts, and its weight if so, or else 0."""

    choices: Ints
    labelled: Bools
    weights: Floats

    @classmethod
    def of(cls, page: PricedPage) -> "Counted":
        labelled = page.cases["label"].is_not_null().to_numpy() & (page.classes >= 0)
        return cls(page.choice_indices("chosen"), labelled, page["weight"] * labelled)


def estimate_terms(page: PricedPage) -> Iterator[Addition]:
    """Yield what a page's cases add to the tables `choices`, `blocks`, `matrix` and `ranks`."""
    counted, classes, costs = Counted.of(page), page.classes.clip(0), page.costs
    (predicted, came_true), weights = page.calibration, counted.weights
    cases = page.cases.select("row", "block", choice=pl.Series(counted.choices), actual=pl.Series(classes))
    counts = page.cases.select(**COUNTS)
    # The bootstrap resamples the unexplored declines too, since the number that were explored is itself random.
    drawn = counted.labelled | counts["not_explored"].to_numpy()
    sums = {"drawn": drawn}
    if len(page.model.classes) == 2:
        scale = drawn / page.cases["propensity"].replace(0, 1).fill_null(1).to_numpy()
        sums["prior_weight"] = scale
        sums |= numbered("prior_cost", scale[:, None] * np.hstack((page.cost_if(0), page.cost_if(1))))
    yield Addition("choices", cases.select("row", "choice").hstack(counts).hstack(pl.DataFrame(sums)), ("choice",))

    # As in `resample_actions`, several classes are pooled, and their labels are only right or wrong.
    side = classes * (len(page.model.classes) == 2)
    cell = counted.choices if costs.two_way or costs.actions else (counted.choices != classes).astype(np.int64)
    sums = {"side": side, "cell": cell, "drawn": drawn, "cases": np.ones(len(page)), "predicted": predicted}
    sums["gap"] = weights * (predicted - came_true)
    sums |= numbered("money", weights[:, None] * money_terms(page.realised, counted.choices))
    yield Addition("blocks", cases.select("row", "block").hstack(pl.DataFrame(sums)), ("side", "cell"), "block")

    sums = {
        "rows": counted.labelled,
        "weight": weights,
        "weight_squared": weights**2,
        "predicted": weights * predicted,
        "forecast": weights * of_choice(page.expected[0], counted.choices),
        "log_loss": weights * log_loss_terms(page.probabilities, classes),
        "brier": weights * brier_terms(page.probabilities, classes),
    }
    matrix = cases.drop("block").hstack(pl.DataFrame(sums))
    yield Addition("matrix", matrix.filter(counted.labelled), ("actual", "choice"))

    outputs = page.probabilities.T
    for output, probabilities in enumerate(outputs, len(outputs) == 1):
        ranks = cases.select("row", output=pl.lit(int(output))).hstack(
            histogram_terms(probabilities, classes == output, weights)
        )
        yield Addition("ranks", ranks.filter(counted.labelled), ("output",), "bin")


def numbered(name: str, matrix: Floats) -> dict[str, Floats]:
    """Name a matrix's columns so that `matrix_of` can find them in a table."""
    return {f"{name} {index}": column for index, column in enumerate(matrix.T)}


def matrix_of(table: pl.DataFrame, name: str) -> Floats:
    return table.select(column for column in table.columns if column.startswith(f"{name} ")).to_numpy()


def by_choice(table: pl.DataFrame, choices: int) -> pl.DataFrame:
    """Sum a table by its key `choice`, with a row for each choice in order, used or not."""
    return (
        pl.DataFrame({"choice": np.arange(choices)})
        .join(sum_by(table, ["choice"]), "choice", "left")
        .sort("choice")
        .fill_null(0)
    )


def coverage_in(sums: Tables, model: Model) -> Coverage:
    return Coverage(by_choice(sums["choices"], len(model.choices)))


def classes_seen(sums: Tables) -> int:
    return sums["matrix"]["actual"].n_unique()


def estimated_figures(sums: Tables, model: Model, costs: Costs) -> ModelFigures:
    """Compute the confusion matrix, rates, AUC and money. With no outcome that counts, every figure is null."""
    table, shape = sums["matrix"], (len(model.classes), len(model.choices))
    if not (rows := count(table, "rows")):
        return _null_figures(model)
    counts, weighted = (
        cells_of(table, "actual", "choice", shape, table[name].to_numpy()) for name in ("rows", "weight")
    )
    weight, effect = total(table, "weight"), 1.0
    if rows > 1 and total(sums["choices"], "grouped") and len(model.classes) == 2:
        blocks = sums["blocks"].select("block", trials="money 0", hits=pl.col("money 0") * pl.col("side"))
        effect = block_effect(blocks, weight**2 / total(table, "weight_squared"))
    histograms = sum_by(sums["ranks"], ["output", "bin"]).partition_by("output")
    auc = auc_with_interval(list(map(ranking_of, histograms)), effect)
    money, replicates = matrix_of(sums["blocks"], "money").sum(axis=0), bootstrap(sums, model, costs)
    return {
        "threshold": model.policy.threshold,
        **action_figures(counts.astype(np.int64), weighted, money, replicates, auc, costs, model.classes),
        "log_loss": total(table, "log_loss") / weight,
        "brier": total(table, "brier") / weight,
    }


def forecast_per_row(sums: Tables) -> Figure:
    """Return the cost per case that the probabilities predict, on the same weighted cases as the estimate."""
    return finite_or_none(ratio(total(sums["matrix"], "forecast"), total(sums["matrix"], "weight")))


def cells_of(table: pl.DataFrame, row: str, column: str, shape: tuple[int, int], values: Floats) -> Floats:
    """Sum a value for each of a table's rows into a matrix, at the place that two of its keys give."""
    places = table[row].to_numpy() * shape[1] + table[column].to_numpy()
    return np.bincount(places, values, shape[0] * shape[1]).reshape(shape).astype(np.float64)


def bootstrap_shape(model: Model, costs: Costs) -> tuple[int, int]:
    """Return the numbers of sides and of cells in the table `blocks`."""
    return 2 if len(model.classes) == 2 else 1, len(model.choices) if costs.two_way or costs.actions else 2


def bootstrap(sums: Tables, model: Model, costs: Costs, seed: int = 0) -> Resampled:
    """Resample the blocks. The `weights` are confusion matrices, and `values` the `money_terms` and then the gap.

    Each replicate gains about half a case of each class and choice (Jeffreys' prior). Without that, a sample in which
    no explored case happened to be bad would rule out that any decline is.
    """
    table, shape = sums["blocks"], bootstrap_shape(model, costs)
    money, cells = matrix_of(table, "money"), shape[0] * shape[1]
    weights = np.eye(cells)[table["side"].to_numpy() * shape[1] + table["cell"].to_numpy()] * money[:, :1]
    terms = np.column_stack((weights, money, table["gap"].to_numpy()))
    replicates, nudged = resample_blocks(table["block"].to_numpy(), table["drawn"].to_numpy(), terms, seed)
    prior = _prior_cases(sums, model, costs, money.sum(axis=0))
    halves = np.random.default_rng(seed + 1).standard_gamma(0.5, (REPLICATES, cells))
    matrices = (replicates[:, :cells] + halves * prior[:, 0]).reshape(-1, *shape)
    return Resampled(matrices, (replicates[:, cells:] + halves @ prior)[:, None], nudged[:, None, cells:])


def _prior_cases(sums: Tables, model: Model, costs: Costs, money: Floats) -> Floats:
    """Return the weighted money terms and gap of a typical case on each side and in each cell."""
    choices = len(model.choices)
    if len(model.classes) > 2:
        typical = money / money[0]
        paid = typical[3:] if costs.actions else np.array([typical[2], typical[3:].max()])
        return np.array([[1, cost, *typical[2:], 0] for cost in paid])
    table = by_choice(sums["choices"], choices)
    drawn, terms = table["drawn"].to_numpy(), np.column_stack((table["prior_weight"], matrix_of(table, "prior_cost")))
    # A choice that no case got is given the mean of all the cases.
    means = np.where(drawn[:, None] > 0, terms / drawn.clip(1)[:, None], terms.sum(axis=0) / drawn.sum())
    predicted, sides = total(sums["matrix"], "predicted") / money[0], []
    for actual, by_action in enumerate(np.split(means[:, 1:], 2, axis=1)):
        sides.append(np.column_stack((money_terms(by_action, np.arange(choices)), means[:, 0] * (predicted - actual))))
        sides[-1][:, 0] = means[:, 0]
    return np.vstack(sides)


def _null_figures(model: Model) -> ModelFigures:
    """Return the figures of no rows: the shape of `/metrics`, with every count 0 and every other figure null."""
    zeros = np.zeros((len(model.classes), len(model.choices)))
    matrix = confusion_matrix(zeros.astype(np.int64), zeros, model.policy.costs, model.classes)
    nulls: ModelFigures = _with_null_leaves(
        {k: v for k, v in model.evaluation.items() if k in ModelFigures.__annotations__}
    )
    return nulls | {"threshold": model.policy.threshold, "confusion_matrix": matrix}


def _with_null_leaves(value: Any) -> Any:
    return {name: _with_null_leaves(inner) for name, inner in value.items()} if isinstance(value, Mapping) else None
