"""A points scorecard: a fine monotone fit, coarsened to few bins and rounded to whole points."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.datasets.rows import Rows
from breakeven.features.text import fold
from breakeven.model.card import Bin, Binning, Card, Characteristic
from breakeven.model.provenance import FitSummary
from breakeven.options.rating import Scale
from breakeven.scoring.additive import Points
from breakeven.scoring.calibration import Calibration, uncalibrated
from breakeven.stats.scores import prevalence_factors
from breakeven.training.families.bins import bin_indices, fine_bins
from breakeven.training.families.coarsening import Term
from breakeven.training.families.contract import Candidate
from breakeven.training.families.steps import step_path

# An edge or a feature must be worth this much log-likelihood, and this share of what all the features are worth.
_LEAST_WORTH = 0.1
_LEAST_SHARE = 0.0005


@dataclass(frozen=True)
class ScorecardFit:
    """A fitted scorecard. `terms` is keyed by feature index; `levels` holds every feature's number of levels.

    The features whose indices are `kept` stay on the card even if they earn no points.
    """

    base: float
    terms: Mapping[int, Term]
    levels: tuple[int, ...]
    scale: Scale
    prevalence: float | None
    kept: Collection[int] = ()

    def margins(self, matrix: Floats) -> Floats:
        margins = np.full(len(matrix), self.base)
        for column, term in self.terms.items():
            margins += term.values[bin_indices(term.binning, matrix[:, column])]
        return margins[:, None]

    def in_points(self, calibration: Calibration) -> tuple["ScorecardFit", Calibration]:
        """Convert calibrated log-odds to negated whole points. The calibration returned only undoes the scale."""
        factor, at_evens = self.scale.factor, self.scale.at_evens
        base, terms = factor * (calibration.slope * self.base + calibration.intercepts[0]) - at_evens, {}
        for column, term in self.terms.items():
            whole = replace(term, values=factor * calibration.slope * term.values).rounded()
            if whole.values.any() or column in self.kept:
                terms[column] = whole
                # The base makes up for what rounding does to the average row.
                base -= whole.mean
        by_importance = dict(sorted(terms.items(), key=lambda pair: -pair[1].worth))
        return replace(self, base=float(round(base)), terms=by_importance), calibration_of(self.scale)

    def export(self) -> Points:
        """Build the scorer. Each feature's average points move to its base, so that reasons compare with them."""
        terms = {column: replace(term, values=term.values - round(term.mean)) for column, term in self.terms.items()}
        pieces = (_pieces(terms.get(column), levels) for column, levels in enumerate(self.levels))
        knots, values = zip(*pieces, strict=True)
        return Points(
            base=np.array([self.base + sum(round(term.mean) for term in self.terms.values())]),
            categorical=np.array(self.levels) > 0,
            starts=np.cumsum([0, *map(len, knots)]),
            knots=np.concatenate(knots),
            values=np.concatenate(values)[:, None],
            slopes=np.zeros((sum(map(len, knots)), 1)),
        )

    def describe(self, rows: Rows) -> FitSummary:
        """Build the printable card."""
        characteristics = []
        for column, term in self.terms.items():
            bins = self._describe_bins(rows, bin_indices(term.binning, rows.matrix[:, column]), term.values)
            characteristics.append(Characteristic(rows.schema.names[column], term.binning, tuple(bins)))
        (base,) = self._describe_bins(rows, np.zeros(len(rows), np.int64), np.array([self.base]))
        return {"card": Card(base, tuple(characteristics))}

    def _describe_bins(self, rows: Rows, bins: Ints, values: Floats) -> Iterator[Bin]:
        """Yield each bin's points, size, bad rate and weight of evidence (in which an empty class gets half a row)."""
        cells: Floats = np.bincount(2 * bins + rows.classes, rows.weights, 2 * len(values)).astype(float).reshape(-1, 2)
        shares = np.where(cells > 0, cells, 0.5) / cells.sum(axis=0)
        if self.prevalence is not None:
            cells = cells * prevalence_factors(rows.classes, rows.weights, self.prevalence)
        # The weight of evidence is log(share of the goods / share of the bads).
        counts, evidence = np.bincount(bins, minlength=len(values)), np.log(shares[:, 0] / shares[:, 1])
        for index, (good, bad) in enumerate((cells / cells.sum()).tolist()):
            figures = (bad / (good + bad), float(evidence[index])) if good + bad else (None, None)
            yield Bin(-int(values[index]), int(counts[index]), good + bad, *figures)


class ScorecardCandidate(Candidate):
    """A points scorecard, tuned on its penalty. `monotone` maps a feature's name to 1 or -1.

    The features that are `named` stay on the card, however little they add.
    """

    name = family = "scorecard"
    setting = "penalty"
    settings = (3.0, 1.7, 1.0, 0.6, 0.3, 0.1)

    def __init__(
        self, monotone: Mapping[str, int], scale: Scale, prevalence: float | None, named: Collection[str] = ()
    ) -> None:
        self._monotone, self._scale, self._prevalence, self._named = monotone, scale, prevalence, set(map(fold, named))

    def trace(self, fit: Rows, scored: Rows) -> Floats:
        """Score with each penalty's card in whole points, so that the comparison includes the cost of rounding."""
        cards = (card.in_points(uncalibrated(1)) for card in self._path(fit, self.settings))
        return np.stack([scale.slope * card.margins(scored.matrix) + scale.intercepts for card, scale in cards])

    def fit(self, rows: Rows, setting: int) -> ScorecardFit:
        return [*self._path(rows, self.settings[: setting + 1])][-1]

    def _path(self, rows: Rows, penalties: Sequence[float]) -> Iterator[ScorecardFit]:
        """Yield a scorecard for each penalty, with its bins merged and its weak features dropped."""
        features = [fine_bins(rows, index, self._monotone.get(name)) for index, name in enumerate(rows.schema.names)]
        levels = tuple(len(feature.levels) for feature in rows.schema.features)
        kept = tuple(index for index, name in enumerate(rows.schema.names) if fold(name) in self._named)
        for intercept, fine in step_path(rows, features, penalties):
            least = max(_LEAST_WORTH, _LEAST_SHARE * sum(term.worth for term in fine))
            coarse = [term.coarse(least).averaged() for term in fine]
            terms = {index: term.centred() for index, term in enumerate(coarse) if term.worth > least or index in kept}
            base = intercept + sum(term.mean for term in coarse)
            yield ScorecardFit(base, terms, levels, self._scale, self._prevalence, kept)


def calibration_of(scale: Scale) -> Calibration:
    """The calibration that turns negated points on this scale into probabilities."""
    return Calibration(1 / scale.factor, (scale.at_evens / scale.factor,))


def _pieces(term: Term | None, levels: int) -> tuple[Floats, Floats]:
    """Lay out a feature's knots and values as `Additive` does. A special code's piece is one float wide."""
    if levels:
        knots, samples = np.zeros(levels + 1), np.array([np.nan, *range(levels)])
    else:
        binning = term.binning if term else Binning()
        cuts = np.unique([*binning.edges, *binning.codes, *np.nextafter(binning.codes, np.inf)])
        knots, samples = np.array([0.0, 0.0, *cuts]), np.array([np.nan, -np.inf, *cuts])
    return knots, term.values[bin_indices(term.binning, samples)] if term else np.zeros(len(knots))
