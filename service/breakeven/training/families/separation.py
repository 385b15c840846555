"""Detect separation: terms that predict a class without exception, so that the likelihood has no maximum."""

from collections.abc import Iterator, Sequence

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.datasets.rows import Rows
from breakeven.model.provenance import FitSummary
from breakeven.phrases import abridged
from breakeven.training.families.special_codes import format_code

_TERMS_NAMED = 10
# A row on the wrong side of even odds adds at least 2 ln 2 to the deviance.
_PERFECT_DEVIANCE = 0.01


def separation_remarks(rows: Rows, fit: FitSummary) -> Iterator[str]:
    """Yield a warning if an unpenalised fit suffers from separation, naming the terms that cause it."""
    causes = list(_separation_causes(rows.take(np.flatnonzero(rows.weights))))
    if not causes and fit.get("deviance", np.inf) < _PERFECT_DEVIANCE:
        causes = ["the features together get every row right"]
    if causes:
        named = abridged(causes, _TERMS_NAMED, separator="; ", last="; and ")
        yield (
            f"the classes are separated in the training rows: {named}. With no "
            "penalty such coefficients grow without end, so their size means nothing. Leave out --unpenalised, or "
            "merge or --ignore what separates"
        )


def _separation_causes(rows: Rows) -> Iterator[str]:
    """Describe each level, code, missing value or cut that perfectly rules a class in or out."""
    for index, (feature, x) in enumerate(zip(rows.schema.features, rows.matrix.T, strict=True)):
        missing, codes = np.isnan(x), rows.codes.get(index, np.empty(0))
        for value, text in (*enumerate(feature.levels), *zip(codes, map(format_code, codes), strict=True)):
            yield from _absent_class_note(f"{feature.name} = {text}", rows.classes[x == value], rows.labels)
        yield from _absent_class_note(f"{feature.name} is missing", rows.classes[missing], rows.labels)
        if feature.kind == "number":
            ordinary = ~missing & ~np.isin(x, codes)
            for label in range(len(rows.labels))[-rows.outputs :]:
                if _are_separable(x[ordinary & (rows.classes == label)], x[ordinary & (rows.classes != label)]):
                    yield f"a cut in {feature.name} separates class {rows.labels[label]} from the rest, ties aside"


def _absent_class_note(term: str, classes: Ints, labels: Sequence[str]) -> Iterator[str]:
    """Yield a note if some class never occurs among the rows that have this term."""
    if len(classes) and len(absent := np.setdiff1d(range(len(labels)), classes)):
        yield f"no row where {term} is of class {' or '.join(labels[index] for index in absent)}"


def _are_separable(first: Floats, second: Floats) -> bool:
    """Whether one cut separates two samples. They may share the value at the cut, as with a flag of one class."""
    if not len(first) or not len(second) or not np.ptp(np.concatenate((first, second))):
        return False
    return bool(first.max() <= second.min() or second.max() <= first.min())
