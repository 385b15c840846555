"""How often the 95% intervals of /metrics hold the truth, on simulated test sets."""

import numpy as np

from breakeven.evaluation.metrics import evaluate
from breakeven.options.terms import Terms
from breakeven.policies.policy import Policy
from breakeven.policies.terms import read_costs
from breakeven.stats.scores import Scores

TRIALS = 1000
CASES = {
    "250 rows, 25% positive, 4:1": (250, 3, {"cost_fp": 1, "cost_fn": 4}),
    "5,000 rows, 2% positive, 20:1": (5000, 49, {"cost_fp": 1, "cost_fn": 20}),
    "5,000 rows, 10% positive, log-normal amounts": (5000, 9, {"cost_fp": 20, "cost_fn": "amount"}),
    "500 rows, 10% positive, log-normal amounts": (500, 9, {"cost_fp": 20, "cost_fn": "amount"}),
}
FIGURES = ("Cost per row", "Savings", "AUC", "Recall", "False positive rate", "Precision")


def draw(random, rows, odds_against):
    probabilities = random.beta(0.5, 0.5 * odds_against, rows).clip(1e-15, 1 - 1e-15)
    classes = (random.random(rows) < probabilities).astype(np.int64)
    return Scores(probabilities[:, None], classes, np.ones(rows), columns={"amount": random.lognormal(4, 1, rows)})


def figures(answer, suffix=""):
    rates = answer["rate_intervals" if suffix else "rates"]
    money = [answer["cost"][name + suffix] for name in ("per_row", "savings")]
    return [*money, answer["auc" + suffix], *(rates[name] for name in ("recall", "false_positive_rate", "precision"))]


def main():
    print(f"| Test set | {' | '.join(FIGURES)} |\n|---|{'--:|' * len(FIGURES)}")
    random = np.random.default_rng(0)
    for name, (rows, odds, terms) in CASES.items():
        policy = Policy(read_costs(Terms(**terms), (0, 1), lambda column, _: (column, "number")))
        truth = np.array(figures(evaluate(draw(random, 4_000_000, odds), policy, (0, 1))))
        found = np.array(
            [figures(evaluate(draw(random, rows, odds), policy, (0, 1)), "_interval") for _ in range(TRIALS)]
        )
        covered = ((found[..., 0] <= truth) & (truth <= found[..., 1])).mean(axis=0)
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in covered)} |")


if __name__ == "__main__":
    main()
