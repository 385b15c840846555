"""Builds or revises a policy from its terms: the user's options for costs, rules, limits, caps and threshold."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from breakeven.errors import InputError, OverrunError, option
from breakeven.features.formulas.checking import Finder
from breakeven.features.labels import Label, class_finder
from breakeven.features.schema import ColumnKind, Schema
from breakeven.features.text import fold
from breakeven.options.terms import Limits, Terms
from breakeven.options.toml import read_document
from breakeven.policies.caps import MOST_CAPS, capped_policy
from breakeven.policies.costs import CELLS, Costs, action_costs, read_cost, two_way_costs, zero_one_costs
from breakeven.policies.limits import limited_policy
from breakeven.policies.policy import Policy
from breakeven.policies.rules import PROBABILITY, Chooser, check_ratings, read_rules, reindex_rules, rules_document
from breakeven.stats.scores import Scores


def read_policy(
    terms: Terms,
    classes: Sequence[Label],
    find: Finder,
    columns: Collection[str],
    current: Policy | None = None,
    in_rules: Finder | None = None,
) -> Policy:
    """A policy with the costs and rules of `terms`, and no limits yet. What they omit is kept from `current`.

    `columns` are all those of the data, whose names come before the model's `points` and `grade`.
    """
    costs = read_costs(terms, classes, find, current.costs if current else None)
    choices, choose = costs.actions or classes, _choice_index_lookup(costs.actions or classes)
    if terms.rules is not None:
        rules = read_rules(read_document(terms.rules, "rules"), choices, choose, in_rules or find, columns)
    else:
        rules = reindex_rules(current.rules if current else (), choices, choose)
    if PROBABILITY in costs.columns and any(PROBABILITY in rule.condition.columns for rule in rules):
        raise InputError(f"a rule reads the model's {PROBABILITY}, and a cost reads a column of that name; rename it")
    return replace(without_limits(current or Policy(costs)), costs=costs, rules=rules)


def without_limits(policy: Policy) -> Policy:
    return replace(policy, method="bayes", limits=Limits(), cutoff=None, least_gain=0.0, caps=())


def read_costs(terms: Terms, classes: Sequence[Label], find: Finder, current: Costs | None = None) -> Costs:
    """The costs that `terms` give. Those left out stay as they are in `current`."""
    named = {name: cost for name in CELLS if (cost := getattr(terms, f"cost_{name}")) is not None}
    first = option(f"cost_{next(iter(named), '')}")
    if terms.costs is not None:
        if named:
            raise InputError(f"{option('costs')} already holds every cost; leave out {first}")
        return action_costs(read_document(terms.costs, "costs"), classes, _choice_index_lookup(classes), find)
    if not named and (current or len(classes) > 2):
        return current or zero_one_costs(len(classes))
    if len(classes) > 2:
        raise InputError(f"{first} is for two classes; with {len(classes)}, use {option('costs', 'FILE.toml')}")
    cells = {name: read_cost(cost, option(f"cost_{name}"), find) for name, cost in named.items()}
    if current and current.two_way:
        cells = {name: current.cells[row][column] for name, (row, column) in CELLS.items()} | cells
    if absent := [option(f"cost_{name}") for name in ("fp", "fn") if name not in cells]:
        raise InputError(
            f"costs are never guessed: give {' and '.join(absent)}. {option('cost_fp')} is the cost of flagging a "
            f"{classes[0]} row, and {option('cost_fn')} of missing a {classes[1]} one"
        )
    return two_way_costs(cells)


def read_limits(terms: Terms, costs: Costs, *, of_probability: bool = True) -> Limits:
    """The limits in `terms`, after checking that they and any fixed threshold suit these costs."""
    limits = terms.bounds()
    names = [*limits, *(["threshold"] if terms.threshold is not None else [])]
    if names and not costs.two_way:
        advice = f". With one, {option('max_rate', 'ACTION=SHARE')} caps an action" if terms.threshold is None else ""
        raise InputError(
            f"{option(names[0])} sets one cutoff between two labels, so it needs two classes "
            f"and {option('cost_fp')} and {option('cost_fn')} in place of a costs file{advice}"
        )
    if terms.threshold is not None and limits:
        raise InputError(f"{option('threshold')} fixes the cutoff; leave it out, or {option(names[0])}")
    if terms.threshold is not None and of_probability and not 0 <= terms.threshold <= 1:
        raise InputError(f"{option('threshold')} must be a probability from 0 to 1")
    return Limits(**limits)


def read_caps(terms: Terms, costs: Costs) -> dict[int, float]:
    """Parse `max_rate` into the largest allowed share of each capped action, keyed by its index."""
    actions, shares = costs.actions or (), {}
    for cap in terms.max_rate:
        if not actions:
            raise InputError(
                f"{option('max_rate')} caps an action of a costs file; with two labels, use {option('max_flag_rate')}"
            )
        name, _, share = str(cap).rpartition("=")
        if (action := _choice_index_lookup(actions)(name)) is None or not 0 <= _float_or_nan(share) <= 1:
            raise InputError(
                f"{option('max_rate', cap)} must be ACTION=SHARE: one of {', '.join(actions)}, and a share from 0 "
                "to 1, such as 0.02"
            )
        if action in shares:
            raise InputError(f"{option('max_rate')} caps {actions[action]} twice")
        shares[action] = float(share)
    if shares and len(shares) > min(len(actions) - 1, MOST_CAPS):
        raise InputError(f"{option('max_rate')} can cap at most {MOST_CAPS} actions, and must leave one without a cap")
    return shares


def make_policy(policy: Policy, terms: Terms, scores: Scores) -> Policy:
    """Finish a policy from `read_policy`: fix its threshold, or make it meet the limits or caps on `scores`."""
    limits = read_limits(terms, policy.costs)
    if shares := read_caps(terms, policy.costs):
        return capped_policy(policy, shares, scores)
    if terms.threshold is not None:
        return replace(policy, method="fixed", cutoff=float(terms.threshold))
    return limited_policy(policy, limits, scores) if terms.bounds() else policy


def revised_policy(
    current: Policy,
    terms: Terms,
    classes: Sequence[Label],
    schema: Schema,
    scores: Scores,
    columns: Collection[str],
    *,
    in_rules: Finder | None = None,
    may_overrun: bool = False,
) -> Policy:
    """Apply new terms to a policy, keeping what they omit. A fixed threshold survives only a change of rules.

    `in_rules` finds the rules' columns, which are otherwise the stored ones. With `may_overrun`, if the rules alone
    exceed a cap or a limit, the model is held to it as if there were no rules.
    """
    policy = read_policy(terms, classes, stored_column_finder(schema, scores), columns, current, in_rules)
    check_ratings(policy.rules, policy.rating)
    before = terms_of(current, classes)
    if current.limits.bounds() and not policy.costs.two_way:
        raise InputError(
            f"this version has limits, which a costs file cannot hold; drop them with {option('no_limits')}"
        )
    choose = _choice_index_lookup(policy.costs.actions or ())
    recapped = {choose(str(cap).rpartition("=")[0]) for cap in terms.max_rate}
    for cap in before.max_rate:
        if (action := choose(cap.rpartition("=")[0])) is None:
            raise InputError(f"this version's cap {cap} names no action of these costs; give {option('no_limits')}")
        terms = terms if action in recapped else replace(terms, max_rate=(*terms.max_rate, cap))
    if replace(terms, rules=None) == Terms():  # Any other term asks for a new cutoff.
        terms = replace(terms, threshold=before.threshold)
    if terms.threshold is None:
        terms = replace(terms, **current.limits.bounds() | terms.bounds())
    if may_overrun and overrun(policy, terms, scores):
        return replace(make_policy(policy.without_rules(), terms, scores), rules=policy.rules)
    return make_policy(policy, terms, scores)


def overrun(policy: Policy, terms: Terms, scores: Scores) -> str | None:
    """Say which cap or limit of `terms` the policy's rules alone exceed, if any."""
    try:
        if policy.rules:
            make_policy(without_limits(policy), terms, scores)
    except OverrunError as error:
        return error.message
    return None


def stored_column_finder(schema: Schema, scores: Scores) -> Finder:
    """Make a look-up of formulas' columns among those stored with a version's scores."""

    def find(name: str, asker: str) -> tuple[str, ColumnKind]:
        for stored in scores.columns:
            if fold(stored) == fold(name):
                return stored, schema.variable(stored).kind
        raise InputError(
            f"{asker} uses a column that is not stored with this version's scores, which hold: "
            f"{', '.join(scores.columns) or 'none'}. `breakeven policy --data FILE` can add one"
        )

    return find


def terms_of(policy: Policy, classes: Sequence[Label]) -> Terms:
    """The terms that would rebuild this policy."""
    costs = policy.costs
    return replace(
        costs.as_terms(classes) if costs.two_way or costs.actions else Terms(),
        **policy.limits.bounds(),
        max_rate=tuple(f"{(costs.actions or ())[cap.action]}={cap.share!r}" for cap in policy.caps),
        threshold=policy.cutoff if policy.method == "fixed" else None,
        rules=rules_document(policy.rules) if policy.rules else None,
    )


def _choice_index_lookup(choices: Sequence[Label]) -> Chooser:
    finder = class_finder(choices)
    return lambda label: int(code) if (code := finder[label]) >= 0 else None


def _float_or_nan(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
