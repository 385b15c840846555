"""Two versions on the same labelled rows, judged by the same costs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from breakeven.decisions.difference import Verdict, cost_difference
from breakeven.decisions.figures import ModelFigures, WrittenCosts
from breakeven.decisions.policy import Policy
from breakeven.errors import InputError, option
from breakeven.features.missing import MissingCode
from breakeven.features.text import fold
from breakeven.model.evaluation import measure_model
from breakeven.model.model import Model
from breakeven.model.terms import read_costs
from breakeven.options.spec import Spec
from breakeven.options.terms import Terms
from breakeven.registry.catalog import DEFAULT_REGISTRY, Registry
from breakeven.registry.store import Location
from breakeven.registry.versions import read_model
from breakeven.tables import ReadOptions, Table, read_table
from breakeven.training.data.cases import read_cases
from breakeven.training.data.dataset import identifiers_in
from breakeven.training.data.levels import keys_of
from breakeven.training.data.population import Cases
from breakeven.training.data.roles import check_prevalence, read_labelled
from breakeven.training.data.variables import like_training, with_derived

_DEFAULTS = ReadOptions()


class Side(ModelFigures):
    version: int | None


class Comparison(Verdict):
    model: str
    rows: int
    costs: WrittenCosts
    baseline: Side
    candidate: Side
    remarks: list[str]


def compare(
    data: Any,
    name: str | None = None,
    *,
    baseline: int | None = None,
    candidate: int | None = None,
    target: str | None = None,
    weight: str | None = None,
    group: str | None = None,
    prevalence: float | None = None,
    reading: ReadOptions = _DEFAULTS,
    registry: Location = DEFAULT_REGISTRY,
    **terms: Any,
) -> Comparison:
    """By default, the newest version against the live one. A negative difference means the candidate costs less.

    Each decides by its own policy, and both are charged the candidate's costs, or those that `terms` give.
    """
    given = Terms(**terms)
    if stray := [term for term, value in terms.items() if value is not None and not term.startswith("cost")]:
        raise InputError(f"each version keeps its own policy; for {option(stray[0])}, use `breakeven policy`")
    _, new = models = _pair(Registry(registry), name, baseline, candidate)
    trained = new.provenance.spec
    table = _read(data, models, target or trained.target, reading)
    headers = set(map(fold, table.frame.columns))
    weight, group, id = (
        own or (then if then and fold(then) in headers else None)
        for own, then in ((weight, trained.weight), (group, trained.group), (None, trained.id))
    )
    labels = {"target": target or trained.target, "positive": trained.positive, "negative": trained.negative}
    roles = like_training(table, Spec.of("train", **labels, weight=weight, group=group, id=id), trained)
    table = with_derived(table, roles)
    costs = read_costs(given, new.classes, table.variable, new.policy.costs)
    if (costs.actions or new.classes) != new.choices:
        raise InputError(f"the costs must be for the versions' own choices: {', '.join(map(str, new.choices))}")
    cases = _unseen(read_cases(table, roles, new.classes), models, id)
    rows = np.arange(len(cases.rows))
    remarks = [f"left out: {count:,} row(s) {reason}" for reason, count in cases.left_out.items()]
    remarks += _unrecognised(table, models)
    if prevalence is None and trained.prevalence:
        if any(model.provenance.data.sha256 == table.digest for model in models):
            prevalence = trained.prevalence
        else:
            remarks.append(
                f"the candidate was trained with {option('prevalence')}; give it here too if these rows are oversampled"
            )
    check_prevalence(prevalence, new.classes)
    if not all(model.policy.costs.same_as(costs) for model in models):
        remarks.append("a version was made for other costs than these, which both are charged")
    labelled = read_labelled(cases, roles, new.classes, Policy(costs))
    if group is None:
        labelled = replace(labelled, groups=identifiers_in(cases, roles).groups)
    if prevalence is not None and len(np.unique(cases.classes)) < 2:
        raise InputError(f"{option('prevalence')} needs rows of both classes")

    sides: list[Side] = []
    actions = []
    for model in models:
        with cases.table.naming_lines():
            decisions = model.decide(model.encode(cases.table.frame))
        scores = labelled.scores(rows, decisions.probabilities, prevalence)
        figures = measure_model(scores, decisions.actions, costs, new.classes, model.policy.threshold)
        sides.append({"version": model.version, **figures})
        actions.append(decisions.actions)
    return {
        "model": new.name,
        "rows": len(rows),
        "costs": costs.describe(new.classes),
        "baseline": sides[0],
        "candidate": sides[1],
        **cost_difference(scores, costs, *actions),
        "remarks": remarks,
    }


def _pair(catalog: Registry, name: str | None, baseline: int | None, candidate: int | None) -> tuple[Model, Model]:
    name = catalog.resolve(name)
    old, new = read_model(catalog, name, baseline), read_model(catalog, name, candidate or catalog.versions(name)[-1])
    if old.version == new.version and None in (baseline, candidate):
        held = ", ".join(map(str, catalog.versions(name)))
        sides = f"{option('baseline')} and {option('candidate')}"
        raise InputError(f"both sides would be version {old.version}; give {sides} from: {held}")
    if (old.classes, old.choices) != (new.classes, new.choices):
        raise InputError(
            f"versions {old.version} and {new.version} have different classes or actions, so no one set of costs "
            "fits both. `breakeven policy` can give one the other's actions"
        )
    return old, new


def _read(data: Any, models: tuple[Model, Model], target: str, reading: ReadOptions) -> Table:
    fields = [(name, kind) for model in models for name, kind in model.encoder.fields.items()]
    expect = [target, *(name for name, _ in fields)]
    categories = sorted({name for name, kind in fields if kind == "category"})
    numbers = [name for name, kind in fields if kind == "number"]
    missing = sorted(_missing_codes(models))
    table = read_table(data, reading, expect=expect, codes=categories, numbers=numbers, missing=missing)
    for name in categories:
        table.find(name, "the model's column")
    return table


def _missing_codes(models: tuple[Model, Model]) -> set[MissingCode]:
    """Those to take out of the table. One that a version reads as a value stays, for the other's encoder to find."""
    codes = {code for model in models for code in model.schema.missing_codes}
    for model in models:
        for code in codes.difference(model.schema.missing_codes):
            kind = model.encoder.fields.get(code.column)
            if kind == "category" or (kind == "number" and code.number is not None):
                codes.remove(code)
    return codes


def _unseen(cases: Cases, models: tuple[Model, Model], id: str | None) -> Cases:
    """On the rows that it learned from, the version that overfits more would win."""
    learned = np.zeros(len(cases.rows), bool)
    for model in models:
        if model.provenance.data.sha256 == cases.source.digest:
            held_out = None if model.provenance.test_data else model.evidence.test.positions
            learned |= True if held_out is None else ~np.isin(cases.rows, held_out)
        elif (known := model.fingerprints) is not None:
            with cases.table.naming_lines():
                learned |= known.has_rows(model.encode(cases.table.frame).matrix, cases.classes)
            if id is not None and fold(id) == fold(model.provenance.spec.id or ""):
                learned |= known.has_ids(keys_of(cases.column(id, "id")))
    if learned.all():
        raise InputError("the versions were trained on these rows; give others, such as those of `breakeven export`")
    return cases.without(learned, "that a version learned from")


def _unrecognised(table: Table, models: tuple[Model, Model]) -> Iterator[str]:
    for model in models:
        if model.provenance.data.sha256 == table.digest:
            continue
        rows = model.provenance.training_rows if model.fingerprints is None else int(model.fingerprints.plain)
        why = "it keeps no fingerprints" if model.fingerprints is None else "rows like them repeat by nature"
        if rows:
            yield (
                f"{rows:,} of the rows that version {model.version} learned from cannot be recognised, since {why}. "
                "If any are here, they flatter it"
            )
