"""Resolves the options that name the favourable (approving) choice and the audit's reference groups."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from breakeven.errors import InputError, option
from breakeven.features.labels import Label, class_finder
from breakeven.features.text import fold
from breakeven.options.spec import Spec
from breakeven.policies.audited import NO_VALUE, Audited
from breakeven.policies.costs import Costs
from breakeven.policies.policy import Policy
from breakeven.stats.scores import Scores


def with_audits(
    policy: Policy, audits: Iterable[Audited], spec: Spec, classes: Sequence[Label], scores: Scores
) -> Policy:
    """The policy with its audits and favourable choice set. A favourable class selects its cheapest action."""
    costs = policy.costs
    favourable, is_choice = read_favourable(spec, classes, costs)
    if not is_choice:
        by_action = costs.of_scores(scores, favourable)
        favourable = int((scores.weights @ by_action).argmin())
    if favourable and policy.limits.max_bad_rate is not None:
        raise InputError(
            f"{option('max_bad_rate')} limits the positives among the approved, but {option('favourable')} approves "
            f"the positives. Use {option('min_precision')}"
        )
    return replace(policy, favourable=favourable, audits=tuple(audits))


def declining_choice(policy: Policy, scores: Scores) -> int:
    """The choice that declines: apart from the favourable one, the cheapest for the class not to be approved."""
    by_class = np.array([scores.weights @ policy.costs.of_scores(scores, actual) for actual in (0, 1)])
    approval_costs = by_class[:, policy.favourable] - by_class.min(axis=1)
    bad = int(approval_costs[1] >= approval_costs[0])
    others = (choice for choice in range(by_class.shape[1]) if choice != policy.favourable)
    return min(others, key=lambda choice: (by_class[bad, choice], -by_class[1 - bad, choice]))


def read_favourable(spec: Spec, classes: Sequence[Label], costs: Costs) -> tuple[int, bool]:
    """Resolve `favourable` to (index, True) for a choice or (index, False) for a class. The default is class 0."""
    if spec.favourable is None:
        return 0, not costs.actions
    if len(classes) > 2:
        raise InputError(f"{option('favourable')} needs two classes, but there are {len(classes)}")
    for names, is_choice in ((costs.actions or classes, True), (classes, False)):
        if (index := class_finder(names)[spec.favourable]) >= 0:
            return int(index), is_choice
    known = ", ".join(map(str, costs.actions or classes))
    raise InputError(f"{option('favourable', spec.favourable)} is not among the choices, which are: {known}")


def read_column_values(name: str, arguments: Iterable[str], columns: Collection[str]) -> dict[str, str]:
    """Parse the COL=VALUE arguments of the option `name` into a value per audited column. Either may contain `=`."""
    values: dict[str, str] = {}
    for text in arguments:
        sides = ((text[:i], text[i + 1 :]) for i, char in enumerate(text) if char == "=")
        matches = [(column, value) for left, value in sides for column in columns if fold(column) == fold(left)]
        if not matches:
            known = ", ".join(columns) or f"none, until {option('audit')} names one"
            raise InputError(f"{option(name, text)} must be COL=VALUE, where the audited columns are: {known}")
        column, value = matches[0]
        if values.setdefault(column, value) != value:
            raise InputError(f"{option(name)} is given twice for {column}; keep one")
    return values


def with_references(
    audits: Iterable[Audited], arguments: Iterable[str], tested: Mapping[str, NDArray[np.str_]]
) -> list[Audited]:
    """Set the audits' reference groups from COL=VALUE: a group of the `tested` rows, or a number in its band."""
    by_name = {audit.column: audit for audit in audits}
    for column, value in read_column_values("audit_reference", arguments, by_name).items():
        groups = np.unique(tested[column]).tolist()
        name = value if value in groups else str(by_name[column].groups_of([value], groups)[0])
        if name not in groups or name == NO_VALUE != value:
            shown = option("audit_reference", f"{column}={value}")
            raise InputError(f"{shown} is no group of the test rows, which hold: {', '.join(groups)}")
        by_name[column] = replace(by_name[column], reference=name)
    return list(by_name.values())
