"""Savings on real credit and fraud data, beside a tuned threshold, calibrated CatBoost and published figures.

python benchmarks/savings.py --data DIR [--seeds N] [--jobs 1] [--only NAME]...
"""

from typing import NamedTuple

import numpy as np

from harness.real_tables import TABLES, run_splits, side_by_side, trained, with_error
from harness.results import OURS, markdown

MISSES = (4, 20)
PEERS = ("tuned threshold", "CatBoost")
# Those of over 15,000 rows take most of the time, and vary least from one split to the next.
LARGE = ("fraud_oracle", "vub_credit_scoring", "pakdd2009_costs", "give_me_some_credit_costs")
# With a few hundred test rows, one split says little.
SMALL = ("saheart", "german_credit")
SEEDS = {name: 1 if name in LARGE else 12 if name in SMALL else 3 for name in TABLES}
PUBLISHED = {"give_me_some_credit_costs": 0.515, "pakdd2009_costs": 0.315}


class Result(NamedTuple):
    """Of one split. `savings` is sides by misses, in percent. `own_costs` is ours and CatBoost's, or empty."""

    savings: list
    seconds: list
    own_costs: list


def savings(actual, flagged, false_alarm, miss):
    """Against the cheaper of flagging all and flagging none."""

    def cost(flags):
        return np.where(actual, miss * ~flags, false_alarm * flags).sum()

    return 1 - cost(np.asarray(flagged, bool)) / min(cost(np.True_), cost(np.False_))


def flagged_by(model):
    return model.policy.decide_on(model.evidence.test).actions == 1


def run_split(folder, name, seed):
    split = trained(folder, name, seed, **({"cost_fp": "cost_fp", "cost_fn": "cost_fn"} if name in PUBLISHED else {}))
    peers = split.peer_results("catboost", "cost_sensitive", seed=seed, misses=MISSES)
    actual, catboost = split.test[TABLES[name].target].to_numpy(), np.array(peers["catboost"]["probabilities"])
    sides = (
        [flagged_by(split.model.with_policy(cost_fp=1, cost_fn=miss)) for miss in MISSES],
        peers["tuned_threshold"]["flagged"],
        [catboost >= 1 / (1 + miss) for miss in MISSES],
    )
    own_costs = []
    if name in PUBLISHED:
        false_alarm, miss = (split.test[cost].to_numpy() for cost in ("cost_fp", "cost_fn"))
        flags = flagged_by(split.model), catboost * miss >= (1 - catboost) * false_alarm
        own_costs = [savings(actual, own, false_alarm, miss) for own in flags]
    return Result(
        [[100 * savings(actual, own, 1, miss) for own, miss in zip(side, MISSES, strict=True)] for side in sides],
        [split.seconds, *(peer["seconds"] for peer in peers.values())],
        own_costs,
    )


def report(results):
    rows, leads, times = [], [], []
    for name, splits in results.items():
        saved, seconds = np.array([own.savings for own in splits]), np.mean([own.seconds for own in splits], axis=0)
        lead = (saved[:, :1] - saved[:, 1:]).mean(axis=2)
        by_miss = (side_by_side(own, 1) for own in saved.mean(axis=0).T)
        rows.append([name, *by_miss, *map(with_error, lead.T), side_by_side(seconds, 1)])
        leads.append(lead.mean(axis=0))
        times.append(seconds[1:] / seconds[0])
    header = [*(f"Savings, {miss}:1" for miss in MISSES), *(f"Lead over {peer}" for peer in PEERS), "CPU seconds"]
    print(f"A cell of three is {' / '.join((OURS, *PEERS))}. A lead is in points, over both costs.\n")
    print(markdown(["Data", *header], rows), "\n")
    for peer, lead, time in zip(PEERS, np.transpose(leads), np.transpose(times), strict=True):
        print(
            f"Lead over {peer}: {with_error(lead)} on average, {np.median(lead):z.1f} at the median and "
            f"{lead.min():z.1f} at worst. At the median it takes {np.median(time):.1f} times the CPU time."
        )
    rows = [
        [name, *(with_error(own, 3) for own in np.transpose([split.own_costs for split in results[name]])), str(best)]
        for name, best in PUBLISHED.items()
        if name in results
    ]
    if rows:
        print(f"\n{markdown(['Per-row costs', OURS, 'CatBoost', 'Best published'], rows)}")


if __name__ == "__main__":
    report(run_splits(run_split, SEEDS, __doc__))
