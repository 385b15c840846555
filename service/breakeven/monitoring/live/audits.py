"""The fairness audit of live cases. Decline rates need no outcome, so they cover every case."""

import numpy as np
import polars as pl

from breakeven.compiled import Floats
from breakeven.evaluation.audit import GroupFigures, compare_groups, group_rates
from breakeven.evaluation.figures import Audit
from breakeven.log.decoded import indices_of, logged_columns
from breakeven.model.model import Model
from breakeven.monitoring.live.estimates import bootstrap, bootstrap_shape, cells_of, matrix_of
from breakeven.monitoring.live.ledger import Ledger, Tables, block_effect, count, total
from breakeven.policies.audited import NO_VALUE, OTHER
from breakeven.stats.bootstrap import Sums, resample_blocks
from breakeven.stats.significance import Counts

_NEED_NO_OUTCOME = ("flag_rate", "favourable_rate", "mean_probability")


class LiveAudit:
    """The sums of one audited column, labelled by group. Unseen values, which are unbounded, share one group."""

    def __init__(self, model: Model, column: str) -> None:
        self.ledger, self._model, self._column = Ledger(), model, column
        self._audited = model.policy.audited(column)
        self._known = np.unique(np.concatenate([scores.audits[column] for scores in model.evidence])).tolist()
        self._groups = list(dict.fromkeys([OTHER, NO_VALUE, *self._known, *self._audited.bands]))

    def labels(self, cases: pl.DataFrame) -> pl.Series:
        """Return the index of each case's group."""
        values = logged_columns(cases["inputs"].to_list(), [self._column], None)[self._column]
        groups = pl.Series(self._audited.groups_of(values, self._known), dtype=pl.String)
        return pl.Series(indices_of(groups, {group: index for index, group in enumerate(self._groups)}).clip(0))

    def figures(self, *, realised: bool) -> Audit | None:
        """Audit the column, if requests have carried it. Unless `realised`, the figures that need outcomes are null."""
        model, present = self._model, {self._groups[label]: label for label in self.ledger.labels}
        if not set(present) - {NO_VALUE}:
            return None
        groups = {
            name: _group_figures(self.ledger.select([label]), model, label, realised) for name, label in present.items()
        }
        result = compare_groups(groups, self._column, model.policy)
        return result | {"favourable": model.choices[model.policy.favourable]} if len(model.classes) == 2 else result


def _group_figures(sums: Tables, model: Model, seed: int, realised: bool) -> GroupFigures:
    """Compute one group's figures and their replicates: decision rates on all its cases, and the rest on outcomes."""
    of_all = _rates_of_all_cases(sums["blocks"], model, seed)
    of_outcomes = [{name: np.full_like(value, np.nan) for name, value in rates.items()} for rates in of_all]
    if realised and count(sums["matrix"], "rows"):
        of_outcomes = _rates_of_outcomes(sums, model, seed)
    estimate, spread = (
        known | {name: everyone[name] for name in _NEED_NO_OUTCOME if name in everyone}
        for known, everyone in zip(of_outcomes, of_all, strict=True)
    )
    approvals = pl.col("cases") * (pl.col("cell") == model.policy.favourable)
    blocks = sums["blocks"].select("block", hits=approvals, trials="cases")
    size, hits = total(blocks, "trials"), total(blocks, "hits")
    effect = block_effect(blocks, size) if total(sums["choices"], "grouped") else 1.0
    return GroupFigures(round(size), Counts(round(hits / effect), round((size - hits) / effect)), estimate, spread)


def _rates_of_all_cases(table: pl.DataFrame, model: Model, seed: int) -> list[dict[str, Floats]]:
    """Return a group's rates and their replicates as if every case were negative, which leaves decision rates true.

    The calibration gap is then the mean probability.
    """
    sides, cells = bootstrap_shape(model, model.policy.costs)
    cases = table["cases"].to_numpy()
    terms = np.column_stack((np.eye(sides * cells)[table["cell"].to_numpy()] * cases[:, None], table["predicted"]))
    replicates = resample_blocks(table["block"].to_numpy(), cases, terms, seed)[0]
    replicates[:, :cells] += np.random.default_rng(seed).standard_gamma(0.5, (len(replicates), cells))
    return [
        _rates(model, sums[..., :-1].reshape(*sums.shape[:-1], sides, cells), 0 * sums[..., -1], sums[..., -1])
        for sums in (terms.sum(axis=0), replicates)
    ]


def _rates_of_outcomes(sums: Tables, model: Model, seed: int) -> list[dict[str, Floats]]:
    """Return a group's rates and their bootstrap replicates, on the weighted cases that have an outcome."""
    table, costs = sums["blocks"], model.policy.costs
    weights, cost = matrix_of(table, "money").T[:2]
    matrix, drawn = (
        cells_of(table, "side", "cell", bootstrap_shape(model, costs), weights),
        bootstrap(sums, model, costs, seed),
    )
    return [
        _rates(model, matrix, cost.sum(), table["gap"].to_numpy().sum()),
        _rates(model, drawn.weights, drawn.values[:, 0, 1], drawn.values[:, 0, -1]),
    ]


def _rates(model: Model, matrices: Floats, cost: Floats, gap: Floats) -> dict[str, Floats]:
    values = np.stack((cost, gap), axis=-1)[..., None, :]
    return group_rates(Sums(matrices, values), model.policy.costs, model.policy.favourable)
