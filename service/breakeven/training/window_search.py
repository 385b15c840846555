"""`--history`: build the usual windows over some keys, and keep those that help out of fold."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from breakeven.compiled import Floats
from breakeven.datasets.dataset import Dataset, split_dataset
from breakeven.datasets.formulas import with_formulas
from breakeven.datasets.leaks import sample_by_class
from breakeven.datasets.population import read_classes
from breakeven.datasets.roles import column_uses
from breakeven.datasets.rows import Rows
from breakeven.datasets.screening import choose_features
from breakeven.datasets.variables import population, predictors, values_of
from breakeven.errors import InputError, option
from breakeven.features.durations import parse_duration
from breakeven.features.formulas.syntax import quoted
from breakeven.features.text import fold
from breakeven.options.spec import Spec
from breakeven.policies.terms import read_costs
from breakeven.scoring.calibration import uncalibrated
from breakeven.stats.rates import every_class
from breakeven.tables import Table
from breakeven.training.families.boosting import Boosting
from breakeven.training.parallel import single_threaded
from breakeven.training.selection import Progress

LENGTHS = ("10min", "1h", "1d", "7d", "30d")
MOST_KEYS = 4

_AMOUNT = re.compile(r"amount|amt|value|price|total|spend", re.IGNORECASE)
_ROWS_OF_A_CLASS, _PERIODS, _ROUNDS = 30_000, 3, 80
# A window stays if shuffling it raises the loss by this many standard errors.
_EVIDENCE = 2.0
# Correlated windows mask each other's importance, so only this share is dropped before the rest are measured again.
_DROPPED_AT_ONCE = 0.3


def with_useful_windows(
    given: Table, spec: Spec, earlier: Sequence[Any], progress: Progress, *, all_rows: bool
) -> tuple[Table, Spec]:
    """Replace the option `history` with the derived columns that it chooses, and remark on them in the table.

    The choice uses the training rows only or, with `all_rows`, every row, as when another table holds the test rows.
    """
    if len(spec.history) > MOST_KEYS:
        raise InputError(
            f"{option('history')} takes at most {MOST_KEYS} keys; write others' windows with {option('derive')}"
        )
    progress("Building windows", 0, 1)
    candidates = _candidates(given, spec, earlier)
    tried = replace(spec, derive=(*spec.derive, *candidates.values()))
    dataset = split_dataset(with_formulas(given, tried, earlier), None, tried)
    progress("Choosing windows", 0, 1)
    kept = single_threaded(partial(_useful_windows, _sample(dataset, all_rows), set(candidates), spec.seed))
    remark = f"--history tried {len(candidates)} windows, and kept the {len(kept)} that help out of fold"
    if spec.label_delay is None:
        remark += ". With --label-delay it would try windows on earlier outcomes too, which often help most"
    keys = [name for key in spec.history if (name := given.find(key, option("history"))) in dataset.identifiers.columns]
    derive = (*spec.derive, *(text for name, text in candidates.items() if name in kept))
    # A key that no window reads any longer must still not become a feature.
    ignore = spec.ignore + tuple(key for key in keys if not any(f"by={quoted(key)}," in text for text in derive))
    return replace(given, remarks=(*given.remarks, remark)), replace(spec, history=(), derive=derive, ignore=ignore)


def _candidates(given: Table, spec: Spec, earlier: Sequence[Any]) -> dict[str, str]:
    """Return the `derive` option of each window to try, by its name."""
    probes = (f"`history of {key}` = count(by={quoted(key)}, over='1h')" for key in spec.history[:1])
    table = with_formulas(given, replace(spec, derive=(*spec.derive, *probes)), earlier)
    keys = list(dict.fromkeys(predictors(table, spec)(key, option("history"))[0] for key in spec.history))
    span = values_of(table, [table.find(str(spec.time), option("time"))]).max() - (table.history_start or 0)
    seconds = {length: duration.total_seconds() for length in LENGTHS if (duration := parse_duration(length))}
    if not (lengths := [length for length in LENGTHS if seconds[length] <= span / 4]):
        raise InputError(f"{option('history')} needs cases that span four times its shortest window, {LENGTHS[0]}")
    classes = read_classes(table.take(population(table, spec)[0]), spec)
    # Rows are lost at the start for the delay as well, and at least half of them must remain.
    delayed = [length for length in lengths[2:] or lengths if seconds[length] + spec.delay.total_seconds() <= span / 2]
    bad = None
    if spec.label_delay is not None and len(classes) == 2 and delayed:
        label = json.dumps(classes[1], ensure_ascii=False) if isinstance(classes[1], str) else classes[1]
        bad = f"{quoted(table.find(spec.target, option('target')))} == {label}"
    amounts = _amounts(table, spec, read_costs(spec, classes, predictors(table, spec)).columns, keys)
    taken, candidates = set(map(fold, table.frame.columns)), {}
    for key in keys:
        for name, formula in _usual_windows(key, keys, amounts, lengths, bad, delayed):
            while fold(name) in taken:
                name += "_"
            taken.add(fold(name))
            candidates[name] = f"{quoted(name)} = {formula}"
    return candidates


def _usual_windows(
    key: str,
    keys: Sequence[str],
    amounts: Sequence[str],
    lengths: Sequence[str],
    bad: str | None,
    delayed: Sequence[str],
) -> Iterator[tuple[str, str]]:
    """Yield the name and the formula of each window over a key. `bad` is the condition for a bad outcome."""

    def window(function: str, value: str | None, length: str) -> str:
        return f'{function}({f"{value}, " if value else ""}by={quoted(key)}, over="{length}")'

    yield f"{key}_seconds_since_last", window("seconds_since_last", None, lengths[-1])
    for length in lengths:
        yield f"{key}_count_{length}", window("count", None, length)
    # In the shortest windows most keys have one case or none, which the counts already say.
    for length in lengths[1:] or lengths:
        for other in (other for other in keys if other != key):
            yield f"{key}_distinct_{other}_{length}", window("distinct", quoted(other), length)
        for amount in amounts:
            for function in ("mean", "max"):
                yield f"{key}_{function}_{amount}_{length}", (usual := window(function, quoted(amount), length))
                yield f"{amount}_to_{key}_{function}_{length}", f"{quoted(amount)} / {usual}"
    if bad:
        for length in delayed:
            yield f"{key}_bad_rate_{length}", window("mean", bad, length)
            yield f"{key}_bad_count_{length}", window("sum", bad, length)
        yield f"{key}_last_was_bad", window("last", bad, delayed[-1])


def _amounts(table: Table, spec: Spec, cost_columns: Sequence[str], keys: Sequence[str]) -> list[str]:
    """Find the amount: a number named like one or, failing that, one that the costs read, or the first in the table."""
    uses = column_uses(table, spec)
    numbers = [name for name in table.given.columns if table.kinds[name] == "number" and name not in keys]
    usable = [name for name in numbers if name not in uses or name in cost_columns]
    return sorted(usable, key=lambda name: (not _AMOUNT.search(name), name not in cost_columns))[:1]


def _sample(dataset: Dataset, all_rows: bool) -> Rows:
    """Encode a sample of the training rows, with every row of a rare class."""
    rows = np.concatenate((dataset.train.rows, dataset.test.rows)) if all_rows else dataset.train.rows
    rows = np.sort(rows[sample_by_class(dataset.train.labelled.classes[rows], _ROWS_OF_A_CLASS)])
    dataset = replace(dataset, train=replace(dataset.train, rows=rows))
    return dataset.rows(choose_features(dataset)[0])


def _useful_windows(rows: Rows, candidates: set[str], seed: int) -> set[str]:
    """Eliminate the least useful windows, a few at a time, until each of the rest clearly lowers the loss."""
    while left := [index for index, name in enumerate(rows.schema.names) if name in candidates]:
        gains, errors = _permutation_importance(rows, left, seed)
        if not (weak := [i for i in np.argsort(gains, kind="stable") if not gains[i] > _EVIDENCE * errors[i]]):
            break
        dropped = {left[i] for i in weak[: int(np.ceil(_DROPPED_AT_ONCE * len(left)))]}
        columns = [index for index in range(len(rows.schema.names)) if index not in dropped]
        schema = replace(rows.schema, features=tuple(rows.schema.features[index] for index in columns))
        rows = replace(rows, schema=schema, matrix=np.ascontiguousarray(rows.matrix[:, columns]))
    return candidates.intersection(rows.schema.names)


def _permutation_importance(rows: Rows, columns: Sequence[int], seed: int) -> tuple[Floats, Floats]:
    """How much shuffling each column adds to the log loss of boosted trees on later rows, and its standard error."""
    periods, random = rows.parts(_PERIODS, seed), np.random.default_rng(seed)
    rises: list[Floats] = []
    for period in range(1, _PERIODS):
        fitted, scored = (rows.take(np.flatnonzero(part)) for part in (periods < period, periods == period))
        if len(np.unique(fitted.classes)) < len(rows.labels) or not len(scored):
            continue
        margins = Boosting(fitted, seed, {}, deep=True).fit_rounds(fitted, _ROUNDS).export().margins
        order, losses = random.permutation(len(scored)), []
        for column in (None, *columns):
            matrix = scored.matrix.copy()
            if column is not None:
                matrix[:, column] = matrix[order, column]
            chances = every_class(uncalibrated(rows.outputs).probabilities(margins(matrix)))
            losses.append(-np.log(chances[np.arange(len(scored)), scored.classes].clip(1e-12)) * scored.weights)
        rises.append(np.array(losses[1:]) - losses[0])
    if not rises:
        raise InputError(
            f"{option('history')} needs rows of every class in the first two thirds of the training period. Give more "
            f"rows, or write the windows with {option('derive')}"
        )
    by_row = np.concatenate(rises, axis=1)
    return by_row.mean(axis=1), by_row.std(axis=1) / np.sqrt(by_row.shape[1])
