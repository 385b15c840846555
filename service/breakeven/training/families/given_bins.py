"""A scorecard whose bins are given. Points that are given stay, and the others are fitted by logistic regression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag
from scipy.optimize import LinearConstraint, minimize
from scipy.special import expit

from breakeven.compiled import Bools, Floats, Ints
from breakeven.datasets.card_file import CardFeature, card_features
from breakeven.datasets.rows import Rows
from breakeven.features.schema import Feature
from breakeven.features.text import fold
from breakeven.options.card import BASE, CardRow, card_error, is_imported
from breakeven.options.rating import Scale
from breakeven.stats.scores import prevalence_factors
from breakeven.training.families.bins import bin_indices
from breakeven.training.families.coarsening import Term
from breakeven.training.families.scorecard import ScorecardFit

# Prior precisions in log-odds. The first draws a bin toward its feature's average about as five rows would, so that a
# bin with no bad row gets finite points. The second only settles that a feature's average row gets about 0 points.
_BIN_PRECISION, _AVERAGE_PRECISION = 1.0, 1e-4


@dataclass(frozen=True)
class _Bins:
    """One feature's bins. `given` holds negated points, or NaN. Bins that are neither given nor `free` are averaged."""

    given: Floats
    free: Bools
    shares: Floats  # Each bin's share of the known values, by which they are averaged.

    @property
    def is_overridden(self) -> bool:
        """Whether some points are given, but too few to set the feature's level."""
        return bool(0 < np.isfinite(self.given).sum() <= self.free.sum())

    def emptied(self) -> "_Bins":
        return _Bins(np.full_like(self.given, np.nan), self.free | np.isfinite(self.given), self.shares)

    def completed(self, values: Floats) -> Floats:
        """Fill in the averaged bins. `values` has a row for each bin, and may have columns."""
        averaged = np.isnan(self.given) & ~self.free
        return np.asarray(values + np.multiply.outer(averaged, self.shares @ values))


def fit_given_bins(
    rows: Rows, card: Sequence[CardRow], monotone: Mapping[str, int], scale: Scale, prevalence: float | None
) -> ScorecardFit:
    """Fit a card's empty points on `scale`. A card with none empty and no base row has a base of 0."""
    columns = {fold(name): column for column, name in enumerate(rows.schema.names)}
    features = {columns[name]: feature for name, feature in card_features(card).items()}
    indices, weights, parts, orders = [], [], [], []
    for column, feature in features.items():
        direction = monotone.get(rows.schema.names[column], 0)
        indices.append(bin_indices(feature.binning, rows.matrix[:, column]))
        weights.append(np.bincount(indices[-1], rows.weights, feature.binning.size).astype(np.float64))
        parts.append(_bins_of(feature, rows.schema.features[column], weights[-1], direction))
        orders.append(_order_constraints(feature, direction))
    given_base = next((row.get("points") for row in card if row["feature"] == BASE), 0 if is_imported(card) else None)
    base = _Bins(-np.array([given_base], np.float64), np.array([given_base is None]), np.zeros(1))
    # What turns the sample's log-odds into negated points: the scale, and the true prevalence.
    factors = np.ones(2) if prevalence is None else prevalence_factors(rows.classes, rows.weights, prevalence)
    offset = scale.at_evens / scale.factor - np.log(factors[1] / factors[0])
    constraints = block_diag(np.empty((0, 1)), *orders)
    fit = partial(_fit, rows, [np.zeros(len(rows), np.int64), *indices], constraints, scale.factor, offset)
    if any(part.is_overridden for part in parts):
        _, *unfixed = fit([base.emptied(), *(part.emptied() if part.is_overridden else part for part in parts)])
        directions = (monotone.get(rows.schema.names[column], 0) for column in features)
        parts = list(map(_settled, parts, unfixed, features.values(), directions))
    fitted = fit([base, *parts])
    terms = {}
    for (column, feature), bins, values, weight in zip(features.items(), parts, fitted[1:], weights, strict=True):
        whole = np.where(bins.free, np.rint(values), np.nan_to_num(bins.given))
        # An average is rounded toward more risk.
        terms[column] = Term(feature.binning, np.ceil(bins.completed(whole).round(9)) + 0.0, weight, weight)
    # A fitted base makes up for what rounding does to the average row.
    rounding = sum(t.mean - np.average(v, weights=t.weights) for t, v in zip(terms.values(), fitted[1:], strict=True))
    levels = tuple(len(feature.levels) for feature in rows.schema.features)
    return ScorecardFit(float(round(fitted[0][0] - rounding * base.free[0])), terms, levels, scale, prevalence)


def _bins_of(card: CardFeature, feature: Feature, weights: Floats, direction: int) -> _Bins:
    """Decide which of a feature's bins are fitted. Unseen values never are, nor missing ones that are too few."""
    given = -np.array([None if row is None else row.get("points") for row in card.rows], np.float64)
    known = np.arange(len(given)) < len(given) - (2 if card.levels else 1)
    learned = known & (weights > 0)
    # An average could break the order, so an empty bin takes part in the fit.
    learned[: card.binning.ordinary] |= bool(direction)
    learned[-1] = card.rows[-1] is not None and feature.missing_learned and weights[-1] > 0
    return _Bins(given, learned & np.isnan(given), weights * known / ((weights * known).sum() or 1))


def _settled(bins: _Bins, unfixed: Floats, card: CardFeature, direction: int) -> _Bins:
    """Give an overridden feature's empty bins their `unfixed` values, as far as its direction allows.

    If they were fitted around a given bin, they would all follow it, and the base would undo the change.
    """
    if not bins.is_overridden:
        return bins
    values, ordered = np.where(bins.free, np.rint(unfixed), bins.given), slice(card.binning.ordinary)
    if direction:
        given = direction * bins.given[ordered]
        least, most = np.fmax.accumulate(given), np.fmin.accumulate(given[::-1])[::-1]
        values[ordered] = direction * np.fmin(np.fmax(direction * values[ordered], least), most)
    return _Bins(values, np.zeros_like(bins.free), bins.shares)


def _order_constraints(card: CardFeature, direction: int) -> Floats:
    """Return the differences of bins that a monotone constraint keeps at 0 or more. Raise if given points break it."""
    ordinary = card.binning.ordinary if direction else 0
    for before, after in pairwise(row for row in card.rows[:ordinary] if row and "points" in row):
        if direction * (after["points"] - before["points"]) > 0:
            flag, way = ("--increasing", "more") if direction > 0 else ("--decreasing", "fewer")
            raise card_error(
                after,
                f'"{after["bin"]}" has {way} points than "{before["bin"]}" on {before["place"]}, against {flag} '
                f"{after['feature']}. Change the points, empty them, or leave that option out",
            )
    return direction * np.diff(np.eye(card.binning.size)[:ordinary], axis=0)


def _fit(
    rows: Rows, indices: Sequence[Ints], order: Floats, factor: float, offset: float, parts: Sequence[_Bins]
) -> list[Floats]:
    """Return each part's negated points, where the free ones maximise the penalised likelihood.

    A row's log-odds are `offset` plus its bins' values over `factor`. All the bins' log-odds are
    `fixed + basis @ free`, and `order` times them may not be negative.
    """
    sizes = [len(part.given) for part in parts]
    fixed = np.concatenate([part.completed(np.nan_to_num(part.given)) for part in parts]) / factor
    basis = block_diag(*(part.completed(np.eye(len(part.free))[:, part.free]) for part in parts))
    if basis.shape[1]:
        cells = np.column_stack(indices) + np.cumsum([0, *sizes[:-1]])
        starts = np.arange(len(rows) + 1) * len(parts)
        design = sparse.csr_array((np.ones(cells.size), cells.ravel(), starts), (len(rows), len(fixed)))
        priors = (_prior_precision(part.shares) for part in parts[1:])
        prior, rate = block_diag(0.0, *priors), np.average(rows.classes, weights=rows.weights)
        # In these coordinates the loss curves about equally in every direction, so a few steps reach its minimum.
        information = (design.T @ (design * (rate * (1 - rate) * rows.weights)[:, None])).toarray()
        basis = basis @ np.linalg.inv(np.linalg.cholesky(basis.T @ (information + prior) @ basis)).T

        def loss(free: Floats) -> tuple[float, Floats]:
            values = fixed + basis @ free
            logits = offset + design @ values
            misfit = rows.weights @ (np.logaddexp(0, logits) - rows.classes * logits) + values @ prior @ values / 2
            return float(misfit), (design.T @ (rows.weights * (expit(logits) - rows.classes)) + prior @ values) @ basis

        # Start where the average row has the average risk.
        gap = np.log(rate / (1 - rate)) - offset - design @ fixed
        start = basis.T @ (design.T @ (rate * (1 - rate) * rows.weights * gap))
        order = order[(order @ basis).any(axis=1)]
        held = [LinearConstraint(order @ basis, -order @ fixed)] if len(order) else []
        best = minimize(loss, start, jac=True, method="SLSQP", constraints=held, options={"maxiter": 1000})
        fixed = fixed + basis @ best.x
    # Bins that a constraint ties together must round alike.
    return np.split((fixed * factor).round(4), np.cumsum(sizes)[:-1])


def _prior_precision(shares: Floats) -> Floats:
    """The precision matrix of a feature's bins, for their gaps from its average and for that average."""
    gaps = np.eye(len(shares)) - shares
    return np.asarray(_BIN_PRECISION * gaps.T @ gaps + _AVERAGE_PRECISION * np.outer(shares, shares))
