"""The difference in cost between two versions on logged cases, summed a page at a time.

Only the cases that the two decide differently need an outcome. The interval allows any outcome for those that lack one.
"""

import numpy as np
import polars as pl

from breakeven.evaluation.difference import NO_SWAPS, Swap, Swaps, Verdict, make_verdict, prior_changes, swap_cells
from breakeven.monitoring.live.estimates import Counted
from breakeven.monitoring.live.ledger import Addition, block_effect, count, total
from breakeven.monitoring.live.pricing import PricedPage, of_choice
from breakeven.stats.bootstrap import interval, resample_blocks
from breakeven.stats.running_sums import sum_by
from breakeven.stats.significance import wilson_interval


def difference_terms(baseline: PricedPage, candidate: PricedPage) -> Addition:
    """Return what one page, as each version decides it, adds to the table `differences`."""
    (before, known, _), after = Counted.of(baseline), candidate.choice_indices("chosen")
    propensities, changed = baseline.cases["propensity"].fill_null(1).to_numpy(), before != after
    # A case of propensity 0 could never be explored, so it has no inverse-propensity weight and counts once.
    weights, sampled = np.where(propensities == 0, 1, baseline["weight"]), (propensities > 0) & (propensities < 1)
    unknown, inverse = changed & ~known & (weights > 0), (changed & sampled) / np.where(sampled, propensities, 1)
    by_class = map(baseline.cost_if, range(len(baseline.model.classes)))
    gaps = np.array([of_choice(costs, after) - of_choice(costs, before) for costs in by_class])
    classes = baseline.classes.clip(0) * known
    sums = {
        "actual": classes,
        "swap": swap_cells(before, after, candidate.model.policy.favourable) * known,
        "cases": np.ones(len(before)),
        "weight": weights,
        "weight_squared": weights**2,
        "changed": changed,
        "changed_known": changed & known,
        "gap": weights * known * of_choice(gaps.T, classes),
        "stake": np.ptp(baseline.costs.of_rows(classes, baseline.values), axis=1),
        "inverse": inverse,
        "inverse_squared": inverse**2,
        "unknown": unknown,
        "best": weights * unknown * gaps.min(axis=0),
        "worst": weights * unknown * gaps.max(axis=0),
        "grouped": baseline.cases["group_value"].is_not_null(),
    }
    terms = baseline.cases.select("row", "block").hstack(pl.DataFrame(sums))
    return Addition("differences", terms, ("actual", "swap"), "block")


def replayed_verdict(table: pl.DataFrame) -> Verdict:
    """Estimate the candidate's cost less the baseline's, from rows of the table `differences`."""
    if not (weight := total(table, "weight")):
        return make_verdict(0, 0.0, [0.0, 0.0], 1.0)
    gap = total(table, "gap")
    blocks, weights, gaps = table["block"].to_numpy(), table["weight"].to_numpy(), table.select("gap").to_numpy()
    replicates = resample_blocks(blocks, weights, gaps)[0][:, 0]
    if total(table, "changed"):
        by_class = sum_by(table.select("actual", "stake", "cases"), ["actual"]).sort("actual")
        explored_weight = total(table, "inverse_squared") / inverse if (inverse := total(table, "inverse")) else 1.0
        replicates += prior_changes(explored_weight * (by_class["stake"] / by_class["cases"]).to_numpy())
    low, high = interval(replicates, gap) or (gap, gap)
    spread = [low + total(table, "best"), high + total(table, "worst")]
    return make_verdict(count(table, "changed_known"), gap, spread, weight)


def replayed_swaps(table: pl.DataFrame, bad: int) -> Swaps:
    """Compute the swap sets of two classes, unless an outcome that they need is unknown."""
    if total(table, "unknown") or not total(table, "weight"):
        return NO_SWAPS

    def swap(cell: int) -> Swap:
        rows = table.filter(swap=cell).with_columns(hits=pl.col("weight") * (pl.col("actual") == bad), trials="weight")
        weight, rate, spread = total(rows, "weight"), None, None
        if weight:
            rate, size = total(rows, "hits") / weight, weight**2 / total(rows, "weight_squared")
            spread = wilson_interval(rate, size / (block_effect(rows, size) if total(rows, "grouped") else 1))
        return {
            "rows": count(rows, "cases"),
            "share": weight / total(table, "weight"),
            "bad_rate": rate,
            "bad_rate_interval": spread,
            "difference": total(rows, "gap") + 0.0,
        }

    return {"swap_in": swap(1), "swap_out": swap(2)}
