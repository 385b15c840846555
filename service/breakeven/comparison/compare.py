"""Compare two versions on the same labelled rows, at the same costs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from breakeven.comparison.incumbent import Incumbent, load_candidate, read_incumbent
from breakeven.comparison.pairs import REFUSED, Comparison, Pair, Side, read_pair, trained_on, unrecognised_remarks
from breakeven.comparison.replay import replay
from breakeven.comparison.selection_bias import EXPLORE_HINT, lacks_declined
from breakeven.datasets.cases import identifiers_in, read_cases
from breakeven.datasets.formulas import with_formulas
from breakeven.datasets.population import Cases, selective_rows
from breakeven.datasets.roles import check_prevalence, read_labelled
from breakeven.datasets.variables import with_training_formulas
from breakeven.errors import InputError, option
from breakeven.evaluation.difference import cost_difference, explored_weight, swap_sets
from breakeven.evaluation.metrics import measure_model
from breakeven.features.batch import Batch
from breakeven.features.formulas.syntax import Window, parse
from breakeven.features.missing import MissingCode
from breakeven.features.schema import ColumnKind
from breakeven.features.text import fold
from breakeven.history.tables import Computed, compute_windows, read_history
from breakeven.log.cases import open_cases
from breakeven.log.periods import read_moment, read_period
from breakeven.model.history import EARLY, recorded_definitions
from breakeven.model.model import Model
from breakeven.options.exported import WEIGHT
from breakeven.options.keywords import CostOptions
from breakeven.options.signatures import expand_options
from breakeven.options.spec import Spec
from breakeven.options.terms import Terms
from breakeven.policies.policy import Policy
from breakeven.registry.catalog import DEFAULT_REGISTRY, Registry
from breakeven.registry.store import Location
from breakeven.stats.delong import auc_difference
from breakeven.tables import Precedent, ReadOptions, Table, read_table
from breakeven.tables.history import read_earlier

_DEFAULTS = ReadOptions()


@expand_options
def compare(
    data: Any = None,
    name: str | None = None,
    *,
    earlier: Any = None,
    log: str | None = None,
    since: str | None = None,
    until: str | None = None,
    baseline: int | None = None,
    candidate: int | None = None,
    baseline_score: str | None = None,
    baseline_order: str | Sequence[str] | None = None,
    high_is_good: bool | None = None,
    missing: str | float | Sequence[str | float] | None = None,
    target: str | None = None,
    weight: str | None = None,
    group: str | None = None,
    prevalence: float | None = None,
    label_delay: str | None = None,
    as_of: str | None = None,
    reading: ReadOptions = _DEFAULTS,
    registry: Location = DEFAULT_REGISTRY,
    **costs: Unpack[CostOptions],
) -> Comparison:
    """Compare two versions' costs on a table, or on the cases of a `log`: by default, the newest and the live one.

    Each decides by its own policy, and both are charged the candidate's costs, or any that are given here.
    A negative difference means the candidate costs less. A table is read as the candidate's own was, unless `target`,
    `weight`, `group`, `prevalence` or `label_delay` says otherwise. The table `earlier` serves only as history.
    `as_of` is when the outcomes were read, from which the label delay runs back.

    With `baseline_score`, the baseline is that column, at the candidate's flag rate. `baseline_order` lists its
    grades from the safest, `high_is_good` says which way it points, and `missing` gives its codes for no score.
    """
    terms = Terms.given(costs)
    if stray := [term for term, value in costs.items() if value is not None and not term.startswith("cost")]:
        raise InputError(f"each version keeps its own policy; for {option(stray[0])}, use `breakeven policy`")
    if (data is None) == (log is None):
        raise InputError(f"give either a table of labelled rows, or {option('log')} to replay the logged cases")
    roles = {"target": target, "weight": weight, "group": group, "prevalence": prevalence, "label_delay": label_delay}
    misplaced = (
        {"since": since, "until": until}
        if log is None
        else roles | {"baseline_score": baseline_score, "earlier": earlier}
    )
    if stray := [name for name, value in misplaced.items() if value is not None]:
        raise InputError(f"{option(stray[0])} is for {option('log') if log is None else 'a table'}; leave it out")
    incumbent = read_incumbent(baseline_score, baseline_order, high_is_good, missing, baseline)
    catalog = Registry(registry)
    pair = load_candidate(catalog, name, candidate) if incumbent else read_pair(catalog, name, baseline, candidate)
    if log is None:
        table = _read_for_pair(data, pair, target or pair.candidate.provenance.spec.target, reading, incumbent)
        return compare_on(table, pair, terms, incumbent, earlier, **roles, as_of=as_of)
    with open_cases(log, catalog, pair.baseline) as cases:
        if as_of is not None:
            cases.now = time_of_reading(pair.baseline, as_of)
        return replay(cases, pair, read_period(since, until), terms)


def time_of_reading(model: Model, as_of: str) -> float:
    """Check `as_of` against a version's options, and return it in Unix seconds."""
    spec = replace(model.provenance.spec, as_of=as_of)
    spec.check_as_of()
    return read_moment(str(spec.as_of), option("as_of"))


def compare_on(
    table: Table, pair: Pair, terms: Terms, incumbent: Incumbent | None = None, earlier: Any = None, **chosen: Any
) -> Comparison:
    """Compare a pair on a table that is already read. `chosen` overrides the candidate's options, such as `target`.

    If an `incumbent` score is given, it is the baseline, and `pair` holds the candidate twice.
    """
    models, new = list(dict.fromkeys(pair)), pair.candidate
    roles, remarks = _case_options(table, pair, chosen)
    windows = _windows_by_version(table, pair, roles, earlier)
    fields = table.frame

    def encode(model: Model, cases: Cases) -> Batch:
        with cases.table.locating_errors():
            return model.encode_table(fields[cases.rows], (own := windows.get(model)) and own.take(cases.rows))[0]

    table = with_formulas(table, _needed_formulas(table, roles, pair, terms), [] if earlier is None else [earlier])
    costs = pair.costs(terms, table.variable)
    cases, withheld = _without_training_rows(read_cases(table, roles, new.classes), pair, roles.id, encode), None
    if (selective := selective_rows(cases.table)).all():
        withheld = f"these rows lack cases that were declined. {EXPLORE_HINT}"
    else:
        cases = cases.without(selective, "of versions whose declined cases have no outcomes")
    early = np.zeros(len(cases.rows), bool)
    for model, own in windows.items():
        if model.fetched and own.start is not None:
            early |= own.times[cases.rows] - model.fetched.feature_reach < own.start
    if early.all():
        raise InputError(
            f"every row's windows reach back before the first row; give the cases before it with {option('earlier')}"
        )
    cases = cases.without(early, EARLY)
    refused = pair.refused([encode(model, cases) for model in pair])
    if refused.all():
        raise InputError("every row has a null that a version refuses; `breakeven score` names the field in each")
    cases = cases.without(refused, REFUSED)
    if incumbent:
        cases = incumbent.scored_cases(cases)
    rows = np.arange(len(cases.rows))
    remarks += [f"left out: {count:,} row(s) {reason}" for reason, count in cases.left_out.items()]
    if empty := cases.column(roles.target, "target").null_count():
        remarks.append(f"{empty:,} row(s) with no label count as {roles.assume}, as the candidate assumes")
    remarks += unrecognised_remarks([model for model in models if model.provenance.data.sha256 != table.digest])
    if any(model.fetched and model.fetched.lists for model in pair):
        remarks.append("lists count as empty here")
    check_prevalence(prevalence := roles.prevalence, new.classes)
    labelled = read_labelled(cases, roles, new.classes, Policy(costs))
    if roles.group is None:
        labelled = replace(labelled, groups=identifiers_in(cases, roles).groups)
    if prevalence is not None and len(np.unique(cases.classes)) < 2:
        raise InputError(f"{option('prevalence')} needs rows of both classes")

    sides: list[Side] = []
    actions, scored = [], []
    for model in models:
        with cases.table.locating_errors():
            decisions = model.decide(encode(model, cases))
        scores = labelled.scores(rows, decisions.probabilities, prevalence)
        figures = measure_model(scores, decisions.actions, costs, new.classes, model.policy.threshold)
        sides.append({"version": model.version, **figures})
        actions.append(decisions.actions)
        scored.append(scores)
        if withheld is None and lacks_declined(model, decisions, scores.weights):
            withheld = f"these rows lack the cases that version {model.version} declines. {EXPLORE_HINT}"
    typical_weight = explored_weight(scores.weights) if WEIGHT in table.kinds else None
    if incumbent:
        side, verdict, swaps, ranking, assumed = incumbent.compare(
            cases, scores, new, costs, actions[0], typical_weight
        )
        sides, remarks = [side, *sides], remarks + assumed
    else:
        verdict = cost_difference(scores, costs, actions[0], actions[1], typical_weight)
        swaps = swap_sets(scores, costs, actions[0], actions[1], new.policy.favourable)
        ranking = auc_difference(*scored)
    return {
        "model": new.name,
        "rows": len(rows),
        "costs": costs.describe(new.classes),
        "baseline": sides[0],
        "candidate": sides[1],
        **verdict,
        **swaps,
        "auc_difference": None if withheld else ranking,
        "cheaper": None if withheld else verdict["cheaper"],
        "withheld": withheld,
        "remarks": remarks + pair.remarks_on(costs),
    }


def _windows_by_version(table: Table, pair: Pair, roles: Spec, earlier: Any) -> dict[Model, Computed]:
    """Compute each version's windows, since the two may give one name to different ones."""
    computed, meanings = {}, dict[str, Window]()
    for model in pair:
        if (windows := model.windows) is None or model in computed:
            continue
        with table.locating_errors():
            own = read_history(
                windows,
                table.frame.with_columns(
                    table.frame[table.find(roles.target, option("target"))].alias(windows.spec.target)
                ),
            )
        for name, window in windows.by_name.items():
            if meanings.setdefault(name, window) != window and own.logged is not None:
                raise InputError(
                    f"the versions define {name} differently, but an export has one value; use {option('log')}"
                )
        reading = ReadOptions(date_order=model.schema.date_order)
        before = [] if earlier is None else read_earlier(earlier, windows, reading, Precedent.of_model(model))
        computed[model] = compute_windows(
            windows, replace(own, sampled=own.sampled or roles.prevalence is not None), before
        )
    return computed


def _needed_formulas(table: Table, roles: Spec, pair: Pair, terms: Terms) -> Spec:
    """Keep the derived columns that a cost, `where` or a role reads. Each version computes its own features."""
    new = pair.candidate
    recorded = recorded_definitions(new.schema, new.provenance, new.provenance.spec)
    added = {fold(name) for name in (*dict(roles.definitions), *roles.field)} - set(map(fold, table.frame.columns))

    def find(name: str, asker: str) -> tuple[str, ColumnKind]:
        return (recorded.find if fold(name) in added else table.variable)(name, asker)

    in_where = parse(roles.where).sources if roles.where else ()
    wanted = set(map(fold, (*pair.costs(terms, find).columns, *in_where, *(name for name, _ in roles.roles()))))
    kept: list[str] = []
    for text, (name, formula) in reversed(list(zip(roles.derive, roles.definitions, strict=True))):
        if fold(name) in wanted:
            wanted.update(map(fold, parse(formula).sources))
            kept.insert(0, text)
    return replace(roles, derive=tuple(kept))


def _case_options(table: Table, pair: Pair, chosen: Mapping[str, Any]) -> tuple[Spec, list[str]]:
    """Return the options that turn the table's rows into cases, and remarks on them.

    Labels, column roles and formulas are the candidate's, where the table has their columns, unless `chosen` sets them.
    """
    trained, headers, remarks = pair.candidate.provenance.spec, set(map(fold, table.frame.columns)), []
    sources = [model.provenance for model in pair if model.provenance.data.sha256 == table.digest]
    skipped: dict[str, Any] = {name: None for source in sources for name in source.skipped_options}
    trained = replace(trained, **skipped)
    options = {name: getattr(trained, name) for name in ("target", "positive", "negative", "assume", "field")}
    for role in ("weight", "group", "id", "time"):
        if (column := getattr(trained, role)) and fold(column) in headers:
            options[role] = column
    if "time" in options and table.kinds[table.find(options["time"], option("time"))] == "date":
        options["label_delay"] = trained.label_delay
        # The date on which the outcomes were read belongs to one table.
        options["as_of"] = next((source.spec.as_of for source in sources[::-1] if trained.label_delay), None)
    elif dated := [name for name in ("label_delay", "as_of") if chosen.get(name)]:
        raise InputError(f"{option(dated[0])} needs the dates of the candidate's {option('time')} column")
    elif trained.label_delay and trained.time:
        remarks.append(f"with no dates in {trained.time}, every row is taken to be over {trained.label_delay} old")
    if sources:
        options["prevalence"] = trained.prevalence
    elif trained.prevalence and chosen.get("prevalence") is None and WEIGHT not in table.kinds:
        remarks.append(
            f"the candidate was trained with {option('prevalence')}; give it here too if these rows are oversampled"
        )
    options |= {name: value for name, value in chosen.items() if value is not None}
    return with_training_formulas(table, Spec.of("train", **options), trained), remarks


def _read_for_pair(data: Any, models: Pair, target: str, reading: ReadOptions, incumbent: Incumbent | None) -> Table:
    """Read a table with the column types, date order and missing-value codes that the two versions expect."""
    fields = [(name, kind) for model in models for name, kind in model.request.kinds.items()]
    expect = [target, *(name for name, _ in fields)]
    categories = sorted({name for name, kind in fields if kind == "category"})
    numbers = [name for name, kind in fields if kind == "number"]
    missing = sorted(_missing_codes(models))
    if incumbent:
        expect, missing = [*expect, incumbent.column], missing + incumbent.missing_codes(models.candidate)
    new = models.candidate
    reading, time = replace(reading, date_order=reading.date_order or new.schema.date_order), new.context.time
    precedent = Precedent.of_model(models.baseline) | Precedent.of_model(new)
    table = read_table(
        data,
        reading,
        expect=expect,
        unused=None,
        codes=categories,
        numbers=numbers,
        time=time,
        missing=missing,
        precedent=precedent,
    )
    for name in categories:
        table.find(name, "the model's column")
    return table


def _missing_codes(models: Pair) -> set[MissingCode]:
    """Return the codes to read as null. One that a version takes as a value stays, for the other's encoder to find."""
    codes = {code for model in models for code in model.schema.missing_codes}
    for model in models:
        for code in codes.difference(model.schema.missing_codes):
            kind = model.request.kinds.get(code.column)
            if kind == "category" or (kind == "number" and code.number is not None):
                codes.remove(code)
    return codes


def _without_training_rows(
    cases: Cases, models: Pair, id: str | None, encode: Callable[[Model, Cases], Batch]
) -> Cases:
    learned = np.zeros(len(cases.rows), bool)
    for model in models:
        if model.provenance.data.sha256 == cases.source.digest:
            held_out = None if model.provenance.test_data else model.evidence.test.positions
            learned |= True if held_out is None else ~np.isin(cases.rows, held_out)
        elif model.fingerprints is not None:
            matrix = encode(model, cases).matrix
            learned |= trained_on(model, matrix, cases.classes, None if id is None else cases.column(id, "id"))
    if learned.all():
        raise InputError("the versions were trained on these rows; give others, such as those of `breakeven export`")
    return cases.without(learned, "that a version learned from")
