"""From the terms that a user gives to a policy."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from breakeven.decisions.costs import CELLS, Costs, action_costs, two_way_costs, zero_one_costs
from breakeven.decisions.formula import parse
from breakeven.decisions.limits import limited_policy
from breakeven.decisions.policy import Policy
from breakeven.decisions.scores import Scores
from breakeven.errors import InputError, option
from breakeven.features.labels import Label, class_finder
from breakeven.features.text import fold
from breakeven.options.terms import Limits, Terms
from breakeven.options.toml import read_document

Finder = Callable[[str, str], str]


def read_costs(terms: Terms, classes: Sequence[Label], find: Finder, current: Costs | None = None) -> Costs:
    """The costs that `terms` give. Those left out stay as they are in `current`."""
    given = {name: cost for name in CELLS if (cost := getattr(terms, f"cost_{name}")) is not None}
    first = option(f"cost_{next(iter(given), '')}")
    if terms.costs is not None:
        if given:
            raise InputError(f"{option('costs')} already holds every cost; leave out {first}")
        finder = class_finder(classes)
        document = read_document(terms.costs, "costs")
        return action_costs(document, classes, lambda label: int(finder[label]) if finder[label] >= 0 else None, find)
    if not given and (current or len(classes) > 2):
        return current or zero_one_costs(len(classes))
    if len(classes) > 2:
        raise InputError(f"{first} is for two classes; with {len(classes)}, use {option('costs', 'FILE.toml')}")
    formulas = {name: parse(cost, option(f"cost_{name}"), find) for name, cost in given.items()}
    if current and current.two_way:
        formulas = {name: current.formulas[row][column] for name, (row, column) in CELLS.items()} | formulas
    if absent := [option(f"cost_{name}") for name in ("fp", "fn") if name not in formulas]:
        raise InputError(
            f"costs are never guessed: give {' and '.join(absent)}. {option('cost_fp')} is the cost of flagging a "
            f"{classes[0]} row, and {option('cost_fn')} of missing a {classes[1]} one"
        )
    return two_way_costs(formulas)


def read_limits(terms: Terms, costs: Costs, *, of_probability: bool = True) -> Limits:
    """The limits that `terms` give, once it is clear that they and any threshold fit these costs."""
    limits = terms.bounds()
    given = [*limits, *(["threshold"] if terms.threshold is not None else [])]
    if given and not costs.two_way:
        raise InputError(
            f"{option(given[0])} sets one cutoff between two labels, so it needs two classes "
            f"and {option('cost_fp')} and {option('cost_fn')} in place of a costs file"
        )
    if terms.threshold is not None and limits:
        raise InputError(f"{option('threshold')} fixes the cutoff; leave it out, or {option(given[0])}")
    if terms.threshold is not None and of_probability and not 0 <= terms.threshold <= 1:
        raise InputError(f"{option('threshold')} must be a probability from 0 to 1")
    return Limits(**limits)


def make_policy(costs: Costs, terms: Terms, scores: Scores) -> Policy:
    limits = read_limits(terms, costs)
    if terms.threshold is not None:
        return Policy(costs, "fixed", cutoff=float(terms.threshold))
    return limited_policy(costs, limits, scores) if terms.bounds() else Policy(costs)


def revised_policy(current: Policy, terms: Terms, classes: Sequence[Label], scores: Scores) -> Policy:
    """Costs and limits that are left out stay. A fixed threshold does not: new terms ask for a new cutoff."""

    def find(name: str, asker: str) -> str:
        for stored in scores.columns:
            if fold(stored) == fold(name):
                return stored
        raise InputError(
            f"{asker} uses a column that is not stored with this version's scores, which hold: "
            f"{', '.join(scores.columns) or 'none'}. `breakeven policy --data FILE` can add one"
        )

    costs = read_costs(terms, classes, find, current.costs)
    if current.limits.bounds() and not costs.two_way:
        raise InputError(
            f"this version has limits, which a costs file cannot hold; drop them with {option('no_limits')}"
        )
    if terms.threshold is None:
        terms = replace(terms, **current.limits.bounds() | terms.bounds())
    return replace(make_policy(costs, terms, scores), reason_codes=current.reason_codes, rating=current.rating)


def terms_of(policy: Policy, classes: Sequence[Label]) -> Terms:
    """Those that would give this policy again."""
    costs, threshold = policy.costs, policy.cutoff if policy.method == "fixed" else None
    given = costs.as_terms(classes) if costs.two_way or costs.actions else Terms()
    return replace(given, **policy.limits.bounds(), threshold=threshold)
