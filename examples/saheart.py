"""Heart disease in 462 men (Rousseauw et al. 1983): a textbook logistic regression, and the plain vote NN(k, L).

python examples/saheart.py saheart.csv
"""

import sys

import breakeven

data = sys.argv[1]
outcome = {"target": "chd", "positive": 1}

# Naming the file as its own test set fits on all rows, as table 4.2 of The Elements of Statistical Learning does.
model = breakeven.train(
    data,
    **outcome,
    test=data,
    test_on_seen=True,
    ignore=["adiposity", "typea"],
    unpenalised=True,
    cost_fp=1,
    cost_fn=1,
    registry=None,
)
fit = model.training["fit"]
for term, coefficient in fit["coefficients"].items():
    print(f"{term:20} {coefficient:8.4f}")
print(f"deviance {fit['deviance']:.2f}, AIC {fit['aic']:.2f}, BIC {fit['bic']:.2f}\n")

print("  k   L  error    FPR    TPR")
for line in breakeven.NeighbourVote(data, **outcome).errors([1, 5, 15]):
    print("{k:3} {L:3} {zero_one_loss:6.3f} {false_positive_rate:6.3f} {true_positive_rate:6.3f}".format(**line))
