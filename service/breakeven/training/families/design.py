"""Design matrices for additive models, and the conversion of their coefficients to a scorer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from breakeven.compiled import Floats, Ints
from breakeven.datasets.rows import Rows
from breakeven.features.schema import OTHER, Feature
from breakeven.scoring.additive import MAX_MAGNITUDE, Additive
from breakeven.training.families.special_codes import format_code

DENSE_COLUMNS = 600

_KNOT_QUANTILES = (0.003, 0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97, 0.997)
_SLOPE_PERSISTENCE = 0.75  # The prior correlation between the rises of two adjacent pieces of a spline.
_PRECISE_RANGES = 1000


@dataclass(frozen=True)
class Basis:
    """One feature's design columns, piecewise linear as in `Additive`. `values` and `slopes` are pieces by columns."""

    feature: Feature
    knots: Floats
    values: Any
    slopes: Any
    terms: tuple[str, ...]

    @property
    def curved(self) -> bool:
        """Whether this is a spline, which unlike a straight line is flat below its first knot."""
        return self.feature.kind == "number" and self.slopes.any() and not self.slopes[1].any()

    @property
    def unlearned_terms(self) -> set[str]:
        """The terms fitted only so that their rows do not bias the rest. Such a row is scored as an average one."""
        name, averaged = self.feature.name, bool(self.feature.typical)
        unlearned = {f"{name} = {OTHER}": averaged, f"{name} is missing": not self.feature.missing_learned}
        return {term for term in unlearned if unlearned[term]}

    def pieces(self, x: Floats) -> Ints:
        """Return the index of the linear piece that each value falls in, or 0 for a missing value."""
        return np.where(np.isnan(x), 0, np.searchsorted(self.knots[2:], x, side="right") + 1)

    def expand(self, x: Floats) -> Any:
        """Return this feature's design columns for the values `x`."""
        missing = np.isnan(x)
        if self.feature.kind == "category":
            return self.values[np.where(missing, 0, x + 1).astype(np.int64)]
        pieces = self.pieces(x)
        past = np.where(missing, 0, np.clip(x - self.knots[pieces], -MAX_MAGNITUDE, MAX_MAGNITUDE))
        return self.values[pieces] + self.slopes[pieces] * past[:, None]


@dataclass(frozen=True)
class Design:
    """A design matrix's recipe: one basis of columns for each feature."""

    bases: tuple[Basis, ...]

    @property
    def width(self) -> int:
        return sum(len(basis.terms) for basis in self.bases)

    def expand(self, matrix: Floats) -> Any:
        """Build the design matrix. It is sparse only if it is wide and mostly indicators of category levels."""
        blocks = [basis.expand(matrix[:, index]) for index, basis in enumerate(self.bases)]
        if self.width > DENSE_COLUMNS and sum(b.shape[1] for b in blocks if sparse.issparse(b)) > self.width / 2:
            return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")
        return np.hstack([block.toarray() if sparse.issparse(block) else block for block in blocks])

    def split(self, coefficients: Floats) -> list[Floats]:
        """Split coefficients (columns by outputs) into one block for each feature."""
        return np.split(coefficients, np.cumsum([len(basis.terms) for basis in self.bases])[:-1])

    def export(self, coefficients: Floats, intercepts: Floats, means: Floats) -> Additive:
        """Convert coefficients to a scorer whose terms are centred on `means`, the columns' training means."""
        parts = self.split(coefficients)
        centres = [mean @ part for mean, part in zip(self.split(means), parts, strict=True)]
        return Additive(
            base=intercepts + np.sum(centres, axis=0),
            categorical=np.array([basis.feature.kind == "category" for basis in self.bases]),
            starts=np.cumsum([0, *(len(basis.knots) for basis in self.bases)]),
            knots=np.concatenate([basis.knots for basis in self.bases]),
            values=np.vstack([b.values @ p - c for b, p, c in zip(self.bases, parts, centres, strict=True)]),
            slopes=np.vstack([basis.slopes @ part for basis, part in zip(self.bases, parts, strict=True)]),
        )


def linear_design(rows: Rows, *, reference_levels: bool = False) -> Design:
    """Standardise the numbers and one-hot encode the categories. `reference_levels` drops each first level."""
    return _build_design(rows, _linear_pieces, reference_levels)


def spline_design(rows: Rows) -> Design:
    """Build linear splines, flat beyond the outer knots, in a basis on which a ridge penalty favours smoothness."""
    return _build_design(rows, _spline_pieces, False)


def _build_design(rows: Rows, pieces_of: Callable[[Floats], tuple[Floats, Floats, Floats]], drop_first: bool) -> Design:
    """Build each feature's basis: one-hot levels for a category, and the pieces from `pieces_of` for a number."""
    bases = []
    for index, (feature, x) in enumerate(zip(rows.schema.features, rows.matrix.T, strict=True)):
        any_missing = bool(np.isnan(x).any())
        if feature.kind == "category":
            bases.append(_category_basis(feature, x, drop_first))
            continue
        ordinary = rows.ordinary(index)
        ordinary = ordinary if len(ordinary) else np.zeros(1)
        knots, values, slopes = pieces_of(ordinary)
        # A missing number gets the average term, and a column of its own if training had any.
        pad = ((1, 0), (0, int(any_missing)))
        values, slopes = np.pad(values, pad), np.pad(slopes, pad)
        values[0, -1] = any_missing
        terms = (feature.name,) * (values.shape[1] - any_missing)
        if any_missing:
            terms += (f"{feature.name} is missing",)
        basis = Basis(feature, np.concatenate(([0.0], knots)), values, slopes, terms)
        bases.append(_with_codes(basis, rows.codes[index], x, ordinary) if index in rows.codes else basis)
    return Design(tuple(bases))


def _with_codes(basis: Basis, codes: Floats, x: Floats, ordinary: Floats) -> Basis:
    """Give each special code a piece one float wide, with the average term and, if `x` holds it, its own column."""
    # Measured from a code such as -1e30, all ordinary values would round to the same float, so add a knot near them.
    near = ordinary.min() - _PRECISE_RANGES * np.ptp(ordinary)
    cuts = np.unique(np.concatenate((basis.knots[2:], codes, np.nextafter(codes, np.inf), [near])))
    quantity, seen = ~np.isin(cuts, codes)[:, None], codes[np.isin(codes, x)]
    values = np.vstack((basis.values[:2], basis.expand(cuts) * quantity))
    slopes = np.vstack((basis.slopes[:2], basis.slopes[basis.pieces(cuts)] * quantity))
    indicators = np.pad(cuts[:, None] == seen, ((2, 0), (0, 0)))
    return Basis(
        basis.feature,
        np.concatenate((basis.knots[:2], cuts)),
        np.hstack((values, indicators)),
        np.hstack((slopes, np.zeros(indicators.shape))),
        basis.terms + tuple(f"{basis.feature.name} = {format_code(code)}" for code in seen),
    )


def _category_basis(feature: Feature, x: Floats, drop_first: bool) -> Basis:
    """One-hot encode a category: a column for each known level, and for unseen and missing values if `x` has any."""
    pieces = len(feature.levels) + 1
    none_unseen = feature.other and not (x == pieces - 2).any()
    columns = [*range(1 + drop_first, pieces - none_unseen), *([0] if np.isnan(x).any() else [])]
    values = sparse.csr_array((np.ones(len(columns)), (columns, range(len(columns)))), shape=(pieces, len(columns)))
    terms = tuple(f"{feature.name} = {feature.levels[c - 1]}" if c else f"{feature.name} is missing" for c in columns)
    return Basis(feature, np.zeros(pieces), values, sparse.csr_array(values.shape), terms)


def _linear_pieces(x: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the knots, values and slopes of one straight line that standardises `x`."""
    spread = x.std() if np.ptp(x) > 1 / MAX_MAGNITUDE else np.inf
    return np.array([x.mean()]), np.zeros((1, 1)), np.array([[1 / spread]])


def _spline_pieces(x: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the knots, values and slopes of a linear spline basis, with its knots at quantiles of `x`."""
    distinct, counts = np.unique(x, return_counts=True)
    # Counting a value by the square root of its row count keeps one common value, often 0, from taking every knot.
    knots = np.unique(np.quantile(distinct, _KNOT_QUANTILES, weights=np.sqrt(counts), method="inverted_cdf"))
    if len(distinct) < 4:
        knots = distinct
    knots = knots[np.diff(knots, prepend=-np.inf) > 1 / MAX_MAGNITUDE]
    if len(knots) < 2:
        return _linear_pieces(x)
    steps = np.arange(len(knots) - 1)
    rises = np.linalg.cholesky(_SLOPE_PERSISTENCE ** np.abs(steps[:, None] - steps))
    heights = np.vstack((np.zeros(len(steps)), np.cumsum(rises, axis=0)))
    at_values = np.column_stack([np.interp(distinct, knots, column) for column in heights.T])
    heights -= np.average(at_values, axis=0, weights=counts)
    heights /= np.sqrt((heights**2).sum(axis=1).mean())
    flat = np.zeros((1, len(steps)))
    slopes = np.vstack((flat, np.diff(heights, axis=0) / np.diff(knots)[:, None], flat))
    return np.concatenate((knots[:1], knots)), np.vstack((heights[:1], heights)), slopes
