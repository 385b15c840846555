"""What each rule saves or costs on labelled rows."""

import numpy as np

from breakeven.compiled import Ints
from breakeven.evaluation.difference import cost_difference
from breakeven.evaluation.figures import RulePrice
from breakeven.policies.policy import Policy
from breakeven.stats.scores import Scores


def rule_prices(scores: Scores, policy: Policy) -> dict[str, RulePrice]:
    """What each rule saves, against dropping it and against the model alone. Cutoffs and cap prices stay fixed."""
    decisions, applies = policy.decide_on(scores), policy.conditions(scores)
    by_model = policy.without_rules().decide_on(scores).actions
    rule_actions = np.array([rule.action for rule in policy.rules])
    first_rule = np.where(applies.any(axis=1), applies.argmax(axis=1), -1)
    later = applies & (np.arange(len(rule_actions)) > first_rule[:, None])
    next_in_line = np.where(later.any(axis=1), rule_actions[later.argmax(axis=1)], by_model)

    def saving(rows: Ints, otherwise: Ints) -> tuple[float, list[float]]:
        without = decisions.actions.copy()
        without[rows] = otherwise[rows]
        difference = cost_difference(scores, policy.costs, decisions.actions, without)["difference"]
        return difference["total"], difference["total_interval"]

    prices: dict[str, RulePrice] = {}
    for index, rule in enumerate(policy.rules):
        rows = np.flatnonzero(first_rule == index)
        saved = against_model = saving(rows, next_in_line)
        if (next_in_line[rows] != by_model[rows]).any():
            against_model = saving(rows, by_model)
        hiding = [] if len(rows) else np.unique(first_rule[applies[:, index]]).tolist()
        prices[rule.name] = {
            "when": rule.condition.shortened(),
            "then": rule.then,
            "text": rule.text,
            "rows": len(rows),
            "changed": int((by_model[rows] != rule.action).sum()),
            "saved": saved[0],
            "saved_interval": saved[1],
            "against_model": against_model[0],
            "against_model_interval": against_model[1],
            "never_true": not applies[:, index].any(),
            "hidden_by": [policy.rules[earlier].name for earlier in hiding],
        }
    return prices
