"""How often the audit marks a group as adverse, on simulated test sets with and without a real gap."""

import numpy as np

from breakeven.evaluation.audit import audit
from breakeven.policies.audited import Audited
from breakeven.policies.costs import Costs
from breakeven.policies.policy import Policy
from breakeven.stats import bootstrap
from breakeven.stats.scores import Scores

TRIALS = 1000
LET_THROUGH = 0.6
# Groups, a group's rows, a customer's rows, and the reference.
CASES = {
    "12 groups of 20 rows": (12, 20, 1, None),
    "12 groups of 100 rows": (12, 100, 1, None),
    "12 groups of 100 rows, with a reference": (12, 100, 1, "1"),
    "12 groups of 400 rows": (12, 400, 1, None),
    "12 groups of 40 customers, each with 10 like rows": (12, 400, 10, None),
    "2 groups of 30 rows": (2, 30, 1, None),
    "2 groups of 100 rows": (2, 100, 1, None),
}


def audited(random, groups, rows, repeats, reference, first_ratio):
    """The first group is approved `first_ratio` times as often as the others."""
    customers = np.arange(groups * rows) // repeats
    group = np.arange(groups * rows) // rows
    chance = LET_THROUGH * np.where(group == 0, first_ratio, 1)
    actions = (random.random(len(group))[customers] >= chance).astype(np.int64)
    scores = Scores(
        np.full((len(group), 1), 0.5),
        actions,
        np.ones(len(group)),
        groups=customers if repeats > 1 else None,
        audits={"by": group.astype(str)},
    )
    policy = Policy(Costs(((0.0, 1.0), (1.0, 0.0))), audits=(Audited("by", reference),))
    return audit(scores, "by", actions, policy)["groups"]


def main():
    # The marks do not depend on the intervals, which take nearly all the time.
    bootstrap.REPLICATES = 2
    print(
        "| Test set | No gap: any ratio under 0.8 | No gap: any mark | A true ratio of 0.6: marked |\n|---|--:|--:|--:|"
    )
    random = np.random.default_rng(0)
    for name, case in CASES.items():
        alike = [audited(random, *case, 1) for _ in range(TRIALS)]
        low = np.mean([any(group["adverse_impact_ratio"] < 0.8 for group in groups) for groups in alike])
        marked = np.mean([any(group["adverse"] for group in groups) for groups in alike])
        found = np.mean([audited(random, *case, 0.6)[0]["adverse"] for _ in range(TRIALS)])
        print(f"| {name} | {low:.1%} | {marked:.1%} | {found:.1%} |")


if __name__ == "__main__":
    main()
