"""The fairness audit of live cases. Decline rates need no outcome, so they cover every case."""

import numpy as np
import polars as pl

from breakeven.compiled import Floats
from breakeven.evaluation.audit import GroupFigures, compare_groups, group_rates
from breakeven.evaluation.figures import Audit
from breakeven.log.decoded import indices_of, logged_columns
from breakeven.model.model import Model
from breakeven.monitoring.live.estimates import bootstrap, bootstrap_shape, cells_of
from breakeven.monitoring.live.ledger import Ledger, Sums, count, total
from breakeven.policies.audited import NO_VALUE, OTHER
from breakeven.stats import bootstrap as stats
from breakeven.stats.running_sums import sum_by
from breakeven.stats.significance import Counts, design_effect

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


def _group_figures(sums: Sums, model: Model, seed: int, realised: bool) -> GroupFigures:
    """Compute one group's figures and their replicates: decision rates on all its cases, and the rest on outcomes."""
    table, costs, favourable = sums["blocks"], model.policy.costs, model.policy.favourable
    shape, cases, cells = bootstrap_shape(model, costs), table["cases"].to_numpy(), table["cell"].to_numpy()

    def rates(matrices: Floats, cost: Floats, gap: Floats) -> dict[str, Floats]:
        return group_rates(stats.Sums(matrices, np.stack((cost, gap), axis=-1)[..., None, :]), costs, favourable)

    # Taken as all negative, the cases' calibration gap is their mean probability.
    terms = np.column_stack((np.eye(shape[0] * shape[1])[cells] * cases[:, None], table["predicted"].to_numpy()))
    replicates = stats.resample_blocks(table["block"].to_numpy(), cases, terms, seed)[0]
    replicates[:, : shape[1]] += np.random.default_rng(seed).standard_gamma(0.5, (len(replicates), shape[1]))
    everyone = [
        rates(x[..., :-1].reshape(*x.shape[:-1], *shape), x[..., -1], x[..., -1])
        for x in (terms.sum(axis=0), replicates)
    ]
    outcomes = [{name: np.full_like(value, np.nan) for name, value in figures.items()} for figures in everyone]
    if realised and count(sums["matrix"], "rows"):
        drawn, observed = (
            bootstrap(sums, model, costs, seed),
            cells_of(table, "side", "cell", shape, table["money 0"].to_numpy()),
        )
        outcomes[0] = rates(observed, *(np.array(total(table, name)) for name in ("money 1", "gap")))
        outcomes[1] = rates(drawn.weights, drawn.values[:, 0, 1], drawn.values[:, 0, -1])
    estimate, spread = (
        known | {name: all_cases[name] for name in _NEED_NO_OUTCOME if name in all_cases}
        for known, all_cases in zip(outcomes, everyone, strict=True)
    )
    size, approvals = cases.sum(), cases @ (cells == favourable)
    effect = 1.0
    if total(sums["choices"], "grouped"):
        blocks = sum_by(
            table.select("block", "cases", hits=pl.col("cases") * (pl.col("cell") == favourable)), ["block"]
        )
        effect = design_effect(blocks["hits"].to_numpy(), blocks["cases"].to_numpy(), size)
    return GroupFigures(
        round(size), Counts(round(approvals / effect), round((size - approvals) / effect)), estimate, spread
    )
