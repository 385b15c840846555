"""The terms of a decision as a user gives them (costs, limits, a threshold), turned into a policy."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any, TypedDict

from breakeven.decisions.costs import CELLS, Cost, Costs, action_costs, two_way_costs, zero_one_costs
from breakeven.decisions.formula import parse
from breakeven.decisions.limits import limited_policy
from breakeven.decisions.policy import Limits, Policy
from breakeven.decisions.scores import Scores
from breakeven.errors import InputError
from breakeven.features.labels import Label, class_finder
from breakeven.features.text import fold
from breakeven.model.documents import Document, read_document

Finder = Callable[[str, str], str]


class Terms(TypedDict, total=False):
    """`costs` is a TOML file's path or its content as a dict. None is the same as leaving a term out."""

    cost_fp: Cost | None
    cost_fn: Cost | None
    cost_tp: Cost | None
    cost_tn: Cost | None
    costs: Document | None
    max_flag_rate: float | None
    max_false_positive_rate: float | None
    min_recall: float | None
    min_precision: float | None
    threshold: float | None


def read_costs(terms: Mapping[str, Any], classes: Sequence[Label], find: Finder, current: Costs | None = None) -> Costs:
    """The costs that `terms` give. Those left out stay as they are in `current`."""
    if unknown := [name for name in terms if name not in Terms.__annotations__]:
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    given = {name: terms[f"cost_{name}"] for name in CELLS if terms.get(f"cost_{name}") is not None}
    if terms.get("costs") is not None:
        if given:
            raise InputError(f"--costs already holds every cost; leave out --cost-{next(iter(given))}")
        finder = class_finder(classes)
        return action_costs(
            read_document(terms["costs"], "--costs"),
            classes,
            lambda label: int(finder[label]) if finder[label] >= 0 else None,
            find,
        )
    if not given and (current or len(classes) > 2):
        return current or zero_one_costs(len(classes))
    if len(classes) > 2:
        raise InputError(f"--cost-{next(iter(given))} is for two classes; with {len(classes)}, use --costs FILE.toml")
    formulas = {name: parse(cost, f"--cost-{name}", find) for name, cost in given.items()}
    if current and current.two_way:
        formulas = {name: current.formulas[row][column] for name, (row, column) in CELLS.items()} | formulas
    if absent := [f"--cost-{name}" for name in ("fp", "fn") if name not in formulas]:
        raise InputError(
            f"costs are never guessed: give {' and '.join(absent)}. --cost-fp is the cost of flagging a "
            f"{classes[0]} row, and --cost-fn of missing a {classes[1]} one"
        )
    return two_way_costs(formulas)


def read_limits(terms: Mapping[str, Any], costs: Costs) -> Limits:
    """The limits that `terms` give, once it is clear that they and any threshold fit these costs."""
    limits = Limits(**{limit.name: terms.get(limit.name) for limit in fields(Limits)})
    threshold = terms.get("threshold")
    options = [*limits.given(), *(["threshold"] if threshold is not None else [])]
    if options and not costs.two_way:
        raise InputError(
            f"--{options[0].replace('_', '-')} sets one cutoff between two labels, so it needs two classes "
            "and --cost-fp and --cost-fn in place of a costs file"
        )
    if threshold is not None and limits.given():
        raise InputError(f"--threshold fixes the cutoff; leave it out, or --{options[0].replace('_', '-')}")
    return limits


def check_threshold(terms: Mapping[str, Any]) -> float | None:
    threshold: float | None = terms.get("threshold")
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError("--threshold must be a probability from 0 to 1")
    return threshold


def make_policy(costs: Costs, terms: Mapping[str, Any], scores: Scores) -> Policy:
    limits = read_limits(terms, costs)
    if (threshold := check_threshold(terms)) is not None:
        return Policy(costs, "fixed", cutoff=float(threshold))
    return limited_policy(costs, limits, scores) if limits.given() else Policy(costs)


def revised_policy(current: Policy, terms: Mapping[str, Any], classes: Sequence[Label], scores: Scores) -> Policy:
    """Costs and limits that are left out stay. A fixed threshold does not: new terms ask for a new cutoff."""
    costs = read_costs(terms, classes, stored_finder(scores), current.costs)
    if current.limits.given() and not costs.two_way:
        raise InputError("this version has limits, which a costs file cannot hold; add --no-limits to drop them")
    if terms.get("threshold") is None:
        terms = current.limits.given() | {name: value for name, value in terms.items() if value is not None}
    return make_policy(costs, terms, scores)


def stored_finder(scores: Scores) -> Finder:
    def find(name: str, option: str) -> str:
        for stored in scores.columns:
            if fold(stored) == fold(name):
                return stored
        raise InputError(
            f"{option} uses a column that is not stored with this version's scores, which hold: "
            f"{', '.join(scores.columns) or 'none'}. `breakeven policy --data FILE` can add one"
        )

    return find
