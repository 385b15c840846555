"""The scorecard beside optbinning's, on real credit data: test log loss, bins and CPU time.

python benchmarks/scorecards.py --data DIR [--seeds N] [--jobs 1] [--only NAME]...
"""

import numpy as np
from sklearn.metrics import log_loss

from breakeven.training.families.special_codes import codes_among
from harness.real_tables import run_splits, side_by_side, trained, with_error
from harness.results import OURS, markdown

CREDIT = (
    "german_credit",
    "hmeq",
    "lending_club",
    "vub_credit_scoring",
    "pakdd2009_costs",
    "give_me_some_credit_costs",
)
PEERS = ("careful", "fine", "defaults")


def run_split(folder, name, seed):
    """Each side's test log loss, its bins that hold a training row, and its CPU seconds."""
    split = trained(folder, name, seed, model="scorecard")
    model, test = split.model, split.model.evidence.test
    ours = {
        "seconds": split.seconds,
        "bins": sum(own.count > 0 for each in model.provenance.fit["card"].characteristics for own in each.bins),
        "probabilities": test.probabilities[:, 0],
    }
    # The peer is told the special codes that breakeven finds.
    numbers = (feature.name for feature in model.schema.features if feature.kind == "number")
    codes = {name: own for name in numbers if (own := codes_among(split.train[name].to_numpy(float)).tolist())}
    sides = [ours, *split.peer_results("optbinning", "in_optbinning", codes=codes).values()]
    return [[log_loss(test.classes, own["probabilities"]), own["bins"], own["seconds"]] for own in sides]


def report(results):
    """`results` holds, for each table, seeds by sides by measures."""
    gains = {name: 100 * (1 - own[:, :1, 0] / own[:, 1:, 0]) for name, own in results.items()}
    rows = []
    for name, own in results.items():
        loss, bins, seconds = map(side_by_side, own.mean(axis=0).T, (4, 0, 1))
        rows.append([name, loss, *map(with_error, gains[name].T), bins, seconds])
    print(f"A cell of several figures is {OURS}, then optbinning: {' / '.join(PEERS)}.\n")
    print(
        markdown(["Data", "Test log loss", *(f"% below {peer}" for peer in PEERS), "Bins", "CPU seconds"], rows), "\n"
    )
    for peer, own in zip(PEERS, np.mean(list(gains.values()), axis=1).T, strict=True):
        print(f"Against {peer}: {own.mean():.1f}% lower on average, and {np.median(own):.1f}% at the median.")


if __name__ == "__main__":
    results = run_splits(run_split, dict.fromkeys(CREDIT, 3), __doc__)
    report({name: np.array(splits) for name, splits in results.items()})
