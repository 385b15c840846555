"""What each rule saves or costs on labelled rows."""

import numpy as np

from breakeven.compiled import Ints
from breakeven.evaluation.difference import cost_difference
from breakeven.evaluation.figures import RulePrice
from breakeven.policies.policy import Policy
from breakeven.stats.scores import Scores


def rule_prices(scores: Scores, policy: Policy) -> dict[str, RulePrice]:
    """Any cutoff or price that holds a limit stays as it is, so only the rule's own rows change."""
    decisions, true = policy.decide_on(scores), policy.conditions(scores)
    alone, thens = policy.without_rules().decide_on(scores).actions, np.array([rule.action for rule in policy.rules])
    firsts = np.where(true.any(axis=1), true.argmax(axis=1), -1)
    later = true & (np.arange(len(thens)) > firsts[:, None])
    next_in_line = np.where(later.any(axis=1), thens[later.argmax(axis=1)], alone)

    def saving(own: Ints, otherwise: Ints) -> tuple[float, list[float]]:
        without = decisions.actions.copy()
        without[own] = otherwise[own]
        difference = cost_difference(scores, policy.costs, decisions.actions, without)["difference"]
        return difference["total"], difference["total_interval"]

    prices: dict[str, RulePrice] = {}
    for at, rule in enumerate(policy.rules):
        own = np.flatnonzero(firsts == at)
        saved = against_model = saving(own, next_in_line)
        if (next_in_line[own] != alone[own]).any():
            against_model = saving(own, alone)
        hiding = [] if len(own) else np.unique(firsts[true[:, at]]).tolist()
        prices[rule.name] = {
            "when": rule.condition.shortened(),
            "then": rule.then,
            "text": rule.text,
            "rows": len(own),
            "changed": int((alone[own] != rule.action).sum()),
            "saved": saved[0],
            "saved_interval": saved[1],
            "against_model": against_model[0],
            "against_model_interval": against_model[1],
            "never_true": not true[:, at].any(),
            "hidden_by": [policy.rules[earlier].name for earlier in hiding],
        }
    return prices
