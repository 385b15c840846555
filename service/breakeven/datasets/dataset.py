"""Read a labelled table, check it, and split it into training rows and test rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any

import numpy as np
import polars as pl

from breakeven.compiled import Floats, Ints
from breakeven.datasets.cases import identifiers_in, read_cases, without_training_cases
from breakeven.datasets.formulas import early_rows, with_formulas
from breakeven.datasets.histograms import with_histograms
from breakeven.datasets.identifiers import Identifiers
from breakeven.datasets.levels import level_keys
from breakeven.datasets.population import Cases, read_classes
from breakeven.datasets.roles import Labelled, check_prevalence, read_labelled
from breakeven.datasets.rows import Rows
from breakeven.datasets.splits import Splitter
from breakeven.datasets.variables import population, predictors
from breakeven.errors import InputError, option
from breakeven.features.encoder import Encoder
from breakeven.features.frames import encode_frame
from breakeven.features.labels import Label
from breakeven.features.repeats import dense_codes, expected_equal_rows
from breakeven.features.schema import Schema
from breakeven.features.text import fold
from breakeven.model.fingerprints import Fingerprints, Hashes, as_float32, hash_ids, hash_rows
from breakeven.model.history import EARLY
from breakeven.options.spec import Spec
from breakeven.policies.feedback import read_feedback
from breakeven.policies.policy import Policy
from breakeven.policies.rating import rating_for
from breakeven.policies.rules import check_ratings
from breakeven.policies.terms import read_caps, read_limits, read_policy
from breakeven.stats.scores import Scores
from breakeven.tables import Table, read_table
from breakeven.tables.precedent import NO_PRECEDENT, Precedent

# The highest accepted chance that a new case is mistaken for a training row.
_MOST_FALSE_MATCHES = 0.005


@dataclass(frozen=True)
class Part:
    """The training or the test side of a dataset: the indices of its `rows` in a table, and that table's labels."""

    table: Table
    labelled: Labelled
    rows: Ints

    def matrix(self, schema: Schema) -> Floats:
        with self.table.locating_errors(self.rows):
            return encode_frame(Encoder(schema), self.table.frame[self.rows]).matrix

    def scores(self, probabilities: Floats, prevalence: float | None) -> Scores:
        return self.labelled.scores(self.rows, probabilities, prevalence)


@dataclass(frozen=True)
class Dataset:
    """A table split for training and testing. `left_out` counts dropped rows by reason; `policy` has no limit yet."""

    spec: Spec
    classes: tuple[Label, ...]
    policy: Policy
    splitter: Splitter
    train: Part
    test: Part
    identifiers: Identifiers
    left_out: dict[str, int]

    def rows(self, schema: Schema) -> Rows:
        """Encode the training rows for fitting. Their schema is this one with its histograms added."""
        rows, labelled, matrix = self.train.rows, self.train.labelled, self.train.matrix(schema)
        schema = with_histograms(schema, matrix, labelled.population_weights(rows, self.spec.prevalence))
        weights = labelled.weights[rows] / labelled.weights[rows].mean()
        groups = None if labelled.groups is None else labelled.groups[rows]
        times = None if self.splitter.times is None else self.splitter.times[rows]
        labels = tuple(map(str, self.classes))
        return Rows(schema, labels, matrix, labelled.classes[rows], weights, groups=groups, times=times)

    def fingerprints(self, rows: Rows, digest: str) -> Fingerprints:
        """Hash the training rows and ids, to recognise them later. Rows that a new case could equal are left out."""
        salt = np.frombuffer(sha256(digest.encode()).digest()[:16], np.uint8)
        hashes = hash_rows(salt, rows.matrix, rows.classes)
        common = pl.Series(hashes).is_duplicated().to_numpy()
        if common.mean() > _MOST_FALSE_MATCHES:
            _, by_chance = expected_equal_rows(pl.DataFrame(as_float32(rows.matrix), orient="row"))
            common = common | (by_chance > _MOST_FALSE_MATCHES)
        ids = pl.repeat(None, len(rows), dtype=pl.String, eager=True)
        if self.spec.id is not None:
            ids = level_keys(self.train.table.frame[self.train.table.find(self.spec.id, option("id"))][self.train.rows])
        unknown = np.array((common & ids.is_null().to_numpy()).sum())
        id_hashes = _sorted_unique(hash_ids(salt, ids.drop_nulls()))
        return Fingerprints(salt, id_hashes, _sorted_unique(hashes[~common]), unknown)


def read_dataset(
    data: Any,
    spec: Spec,
    unused: Sequence[str] = (),
    codes: Sequence[str] = (),
    precedent: Precedent = NO_PRECEDENT,
    earlier: Sequence[Any] = (),
) -> Table:
    """Read a table and add its derived columns. The `earlier` tables serve only as history for its windows."""
    return with_formulas(read_given(data, spec, unused, codes, precedent), spec, earlier)


def read_given(
    data: Any, spec: Spec, unused: Sequence[str] = (), codes: Sequence[str] = (), precedent: Precedent = NO_PRECEDENT
) -> Table:
    """Read a table's own columns. With `spec.feature`, a fault in another column fails only on use."""
    derived = {fold(name) for name, _ in spec.definitions}
    roles, feature, categorical = (
        tuple(name for name in names if fold(name) not in derived)
        for names in ([column for column, _ in spec.roles()], spec.feature, spec.reading.categorical)
    )
    spared = None if spec.feature else [*spec.unused, *unused]
    table = read_table(
        data,
        replace(spec.reading, categorical=categorical),
        expect=[*roles, *feature],
        unused=spared,
        codes=codes,
        time=spec.time,
        missing=spec.missing_codes,
        roles=roles,
        precedent=precedent,
    )
    # Hashed now, in case the file is replaced while the model is fitted.
    _ = table.digest
    return table


def split_dataset(table: Table, test_table: Table | None, spec: Spec) -> Dataset:
    """Validate the options against the table, select its cases, and hold out test rows or take `test_table`'s."""
    target = table.find(spec.target, option("target"))
    for name, role in spec.roles()[1:]:
        if table.find(name, option(role)) == target:
            raise InputError(f"{option(role, name)} is the target; name another column")
    classes = read_classes(table if spec.where is None else table.take(population(table, spec)[0]), spec)
    policy = read_policy(spec, classes, predictors(table, spec), table.frame.columns)
    rating = rating_for(spec, card=spec.model == ("scorecard",))
    policy = replace(policy, feedback=read_feedback(spec, classes, predictors(table, spec)), rating=rating)
    check_ratings(policy.rules, rating)
    read_limits(spec, policy.costs)
    read_caps(spec, policy.costs)
    check_prevalence(spec.prevalence, classes)

    cases = read_cases(table, spec, classes, test_table)
    identifiers = identifiers_in(cases, spec)
    labelled = read_labelled(cases, spec, classes, policy)
    if identifiers.groups is not None:
        labelled = replace(labelled, groups=identifiers.groups)
    grouped_by = option("group") if spec.group else " or ".join(identifiers.customers) or "sets of equal rows"
    times = None if spec.time is None else dense_codes(cases.table.times(cases.table.find(spec.time, option("time"))))
    splitter = Splitter(classes, cases.classes, labelled.weights, labelled.groups, times, spec.seed, grouped_by)
    left_out = dict(cases.left_out)
    if test_table is None:
        train_rows, test_rows = splitter.hold_out(spec.test_share)
        train = Part(cases.table, labelled, _with_history(train_rows, cases, spec, left_out))
        test = Part(cases.table, labelled, test_rows)
        return Dataset(spec, classes, policy, splitter, train, test, identifiers, left_out)
    try:
        tested = read_cases(test_table, spec, classes)
        tested = tested if spec.test_on_seen else without_training_cases(tested, cases, spec, identifiers)
        _check_test(tested, cases, spec, classes)
        test = Part(tested.table, read_labelled(tested, spec, classes, policy), np.arange(len(tested.rows)))
    except InputError as error:
        raise InputError(f"{option('test')}: {error}") from None
    left_out |= {f"of the test file {reason}": count for reason, count in tested.left_out.items()}
    train = Part(cases.table, labelled, _with_history(np.arange(len(cases.rows)), cases, spec, left_out))
    return Dataset(spec, classes, policy, splitter, train, test, identifiers, left_out)


def _with_history(train: Ints, cases: Cases, spec: Spec, left_out: dict[str, int]) -> Ints:
    """Keep the training rows whose windows are complete, and count the others in `left_out`.

    This follows the split, so that the test rows are the same whichever windows `history` chooses.
    """
    early = early_rows(cases.table, spec)[train]
    if early.all():
        raise InputError(
            "every training row has a window that reaches back before the first row. Give the cases that came before "
            f"with {option('earlier')}, or shorten the windows"
        )
    if early.any():
        left_out[EARLY] = int(early.sum())
    return train[~early]


def _check_test(test: Cases, train: Cases, spec: Spec, classes: Sequence[Label]) -> None:
    """Raise if a test file lacks one of two classes, shares groups with the training data, or starts too early."""
    if len(classes) == 2 and len(np.unique(test.classes)) < 2:
        raise InputError("it holds a single class; both are needed")
    if spec.group is not None and spec.time is None:
        ours, theirs = ({*level_keys(cases.column(spec.group, "group").unique())} for cases in (train, test))
        if shared := len(ours & theirs):
            raise InputError(f"{shared:,} of its values of {option('group', spec.group)} are in the training data too")
    if spec.time is not None:
        earlier, later = (t.times(t.find(spec.time, option("time"))) for t in (train.table, test.table))
        if earlier.dtype.is_numeric() != later.dtype.is_numeric() or (later < earlier.max()).any():
            raise InputError(f"its rows are not all as late as the training data by {option('time', spec.time)}")


def _sorted_unique(hashes: Hashes) -> Hashes:
    # NumPy's `unique` takes ten times as long.
    return pl.Series(hashes).sort().unique(maintain_order=True).to_numpy()
