"""Warnings about the training data that do not stop training. They are stored, so they spell options as flags."""

import re
from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl
from scipy.stats import binom, mannwhitneyu

from breakeven.datasets.dataset import Dataset
from breakeven.datasets.population import selective_rows
from breakeven.datasets.rows import Rows
from breakeven.features.derivation import Derivation
from breakeven.features.schema import Schema

_PROTECTED = re.compile(
    r"(?:^|_)(?:race|racial|sex|gender|ethnic|ethnicity|religion|nationality|national_origin|disability|pregnant"
    r"|marital|sexual_orientation)(?:$|_|\d)"
)
_PROXY = re.compile(
    r"(?:^|_)(?:zip|zipcode|post_?code|postal|plz|census|tract|neighbou?rhood|surname|(?:first|last|family)_?name"
    r"|language|birth_?place|(?:place|country)_of_birth|citizenship|foreign)(?:$|_|\d)"
)
_STANDS_OUT_FROM, _STANDS_OUT_BY = 0.85, 0.1
_SIGNIFICANCE = 0.001
# Fewer duplicates than this, or than a hundredth of the rarest class, cannot move its share enough to matter.
_FEW_DUPLICATES = 5


def cautions(dataset: Dataset, schema: Schema, strength: Mapping[str, float]) -> Iterator[str]:
    """Yield every warning about the data and the features. `strength` is each feature's AUC on its own."""
    yield from _grouping_cautions(dataset)
    if dataset.spec.test_on_seen:
        yield "the test rows may be training rows, so the test figures are too good"
    if selective_rows(dataset.train.table).any():
        yield (
            "these rows lack cases that were declined, so the model has not seen their like and the test figures "
            "are too good. `breakeven compare --log` says what can be known"
        )
    yield from _assumed_label_cautions(dataset)
    yield from _immature_label_cautions(dataset)
    yield from _cost_column_cautions(dataset, schema)
    yield from _audited_input_cautions(dataset, schema)
    for name in schema.names:
        if _PROTECTED.search(words := re.sub(r"\W|(?<=[a-z])(?=[A-Z])", "_", name).lower()):
            yield (
                f"{name} is a feature, and by its name may be a protected attribute that a decision must not rest on. "
                "--audit leaves it out, and reports the figures by it"
            )
        elif _PROXY.search(words):
            yield (
                f"{name} is a feature, and by its name may be a proxy for a protected attribute such as race. "
                "--ignore leaves it out, and `breakeven alternatives` says what that would cost"
            )
    first, second = [*sorted(strength.values(), reverse=True), 0.5, 0.5][:2]
    if len(strength) > 1 and first >= max(_STANDS_OUT_FROM, second + _STANDS_OUT_BY):
        yield (
            f"{max(strength, key=strength.__getitem__)} alone has an AUC of {first:.2f}, and no other column over "
            f"{second:.2f}. Check that it is known when the decision is made"
        )


def contradicted_constraints(rows: Rows, directions: Mapping[str, int]) -> Iterator[str]:
    """Yield a warning for each monotone constraint (1 or -1, by feature) that the training rows clearly contradict."""
    for name, direction in directions.items():
        values = rows.matrix[:, rows.schema.names.index(name)]
        negatives, positives = (direction * values[~np.isnan(values) & (rows.classes == label)] for label in (0, 1))
        has_both = len(negatives) and len(positives)
        if has_both and mannwhitneyu(positives, negatives, alternative="less").pvalue < _SIGNIFICANCE:
            flag, trend = ("--increasing", "falls") if direction > 0 else ("--decreasing", "rises")
            yield (
                f"the data contradicts {flag} {name}: the share of {rows.labels[1]} {trend} with it, so the model "
                "may make little or no use of it. Check the direction"
            )


def _grouping_cautions(dataset: Dataset) -> Iterator[str]:
    """Yield notes on repeat customers and duplicate rows, which the splits keep together."""
    identifiers = dataset.identifiers
    if identifiers.customers and dataset.spec.time is None:
        yield f"rows that share a value of {' or '.join(identifiers.customers)} are kept on one side of every split"
    if identifiers.duplicates >= max(_FEW_DUPLICATES, np.bincount(dataset.train.labelled.classes).min() / 100):
        yield (
            f"{identifiers.duplicates:,} row(s) repeat another in every detail. They all count, and equal rows stay "
            "on one side of every split. If they come from oversampling, remove them or give --prevalence"
        )


def _assumed_label_cautions(dataset: Dataset) -> Iterator[str]:
    if (spec := dataset.spec).assume is None:
        return
    parts = (dataset.train, dataset.test)
    if empty := sum(p.table.frame[p.table.find(spec.target, "--target")][p.rows].null_count() for p in parts):
        yield f"{empty:,} rows with no label count as {spec.assume}, which holds only for approved cases"


def _immature_label_cautions(dataset: Dataset) -> Iterator[str]:
    """Warn if the latest rows have too few of the rare class, as when defaults or chargebacks are still to come."""
    if (time := dataset.spec.time) is None or len(dataset.classes) > 2:
        return
    train, test = dataset.train, dataset.test
    earlier = train.labelled.classes[train.rows]
    rare = int(earlier.mean() <= 0.5)
    usual = float((earlier == rare).mean())
    times = test.table.times(test.table.find(time, "--time")).gather(test.rows).to_numpy()
    later = test.labelled.classes[test.rows[np.argsort(times, kind="stable")]] == rare
    for latest in (later, later[len(later) // 2 :], later[-(len(later) // 4) :]):
        if latest.mean() < usual / 2 and binom.cdf(latest.sum(), len(latest), usual) < _SIGNIFICANCE:
            yield (
                f"{latest.mean():.1%} of the latest {len(latest):,} rows are {dataset.classes[rare]}, against "
                f"{usual:.1%} of the training rows. If their outcomes have not all come in, the test figures are "
                "wrong: leave those rows out with --label-delay, such as 90d"
            )
            return


def _audited_input_cautions(dataset: Dataset, schema: Schema) -> Iterator[str]:
    """Warn of each audited column that reaches the model through a derived feature."""
    read = Derivation(schema, ()).fields
    for name in (dataset.train.table.find(typed, "--audit") for typed in dataset.spec.audit):
        if name in read:
            yield f"{name} is audited, but the model sees it through a derived feature"


def _cost_column_cautions(dataset: Dataset, schema: Schema) -> Iterator[str]:
    """Warn of each cost column that is also a feature, and so may reveal an ignored or audited column."""
    table, spec = dataset.train.table, dataset.spec
    named = (table.find(name, "--ignore") for name in (*spec.ignore, *spec.audit))
    withheld = [name for name in dict.fromkeys(named) if name not in Derivation(schema, ()).fields]
    for name in (name for name in dataset.policy.costs.columns if name in schema.names and withheld):
        numbers = [other for other in withheld if table.kinds[other] == "number"]
        rhos = table.frame.select(pl.corr(name, other, method="spearman").abs().alias(other) for other in numbers)
        followed = [column.name for column in rhos.fill_nan(0).fill_null(0) if column.item() > 0.9]
        source = f"follows {' and '.join(followed)}" if followed else "may be made from a column"
        yield f"the cost column {name} is a feature too, and {source} that the model is not to see. --ignore it, if so"
