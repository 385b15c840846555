"""A points scorecard: a fine monotone fit, coarsened to few bins and rounded to whole points."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.datasets.rows import Rows
from breakeven.model.card import Bin, Binning, Card, Characteristic
from breakeven.model.provenance import FitSummary
from breakeven.options.rating import Scale
from breakeven.scoring.additive import Points
from breakeven.scoring.calibration import Calibration, uncalibrated
from breakeven.stats.scores import prevalence_factors
from breakeven.training.families.bins import fine_bins, places
from breakeven.training.families.coarsening import Term
from breakeven.training.families.contract import Candidate
from breakeven.training.families.steps import step_path

# An edge or a feature must be worth this much log-likelihood, and this share of what all the features are worth.
_LEAST_WORTH = 0.1
_LEAST_SHARE = 0.0005


@dataclass(frozen=True)
class ScorecardFit:
    """`terms` are by feature's place, for those on the card. `levels` counts every feature's."""

    base: float
    terms: Mapping[int, Term]
    levels: tuple[int, ...]
    scale: Scale
    prevalence: float | None

    def margins(self, matrix: Floats) -> Floats:
        margins = np.full(len(matrix), self.base)
        for at, term in self.terms.items():
            margins += term.values[places(term.binning, matrix[:, at])]
        return margins[:, None]

    def in_points(self, calibration: Calibration) -> tuple["ScorecardFit", Calibration]:
        """From log-odds, calibrated, to whole points, negated. The calibration that is left only reads the scale."""
        factor, at_evens = self.scale.factor, self.scale.at_evens
        base, terms = factor * (calibration.slope * self.base + calibration.intercepts[0]) - at_evens, {}
        for at, term in self.terms.items():
            if (whole := replace(term, values=factor * calibration.slope * term.values).rounded()).values.any():
                terms[at] = whole
                # The base makes up for what rounding does to the average row.
                base -= whole.mean
        return replace(self, base=float(round(base)), terms=terms), Calibration(1 / factor, (at_evens / factor,))

    def export(self) -> Points:
        knots, values = zip(*(_pieces(self.terms.get(at), own) for at, own in enumerate(self.levels)), strict=True)
        return Points(
            base=np.array([self.base]),
            categorical=np.array(self.levels) > 0,
            starts=np.cumsum([0, *map(len, knots)]),
            knots=np.concatenate(knots),
            values=np.concatenate(values)[:, None],
            slopes=np.zeros((sum(map(len, knots)), 1)),
        )

    def describe(self, rows: Rows) -> FitSummary:
        """The feature that is worth most comes first."""
        characteristics = []
        for at, term in sorted(self.terms.items(), key=lambda pair: -pair[1].worth):
            bins = self._with_evidence(rows, places(term.binning, rows.matrix[:, at]), term.values)
            characteristics.append(Characteristic(rows.schema.names[at], term.binning, tuple(bins)))
        (base,) = self._with_evidence(rows, np.zeros(len(rows), np.int64), np.array([self.base]))
        return {"card": Card(base, tuple(characteristics))}

    def _with_evidence(self, rows: Rows, bins: Ints, values: Floats) -> Iterator[Bin]:
        """The weight of evidence is `log(share of the goods / share of the bads)`, with half a row for none."""
        cells: Floats = np.bincount(2 * bins + rows.classes, rows.weights, 2 * len(values)).astype(float).reshape(-1, 2)
        shares = np.where(cells > 0, cells, 0.5) / cells.sum(axis=0)
        if self.prevalence is not None:
            cells = cells * prevalence_factors(rows.classes, rows.weights, self.prevalence)
        counts, evidence = np.bincount(bins, minlength=len(values)), np.log(shares[:, 0] / shares[:, 1])
        for at, (good, bad) in enumerate((cells / cells.sum()).tolist()):
            figures = (bad / (good + bad), float(evidence[at])) if good + bad else (None, None)
            yield Bin(-int(values[at]), int(counts[at]), good + bad, *figures)


class ScorecardCandidate(Candidate):
    """`monotone` maps a feature's name to 1 or -1."""

    name = family = "scorecard"
    setting = "penalty"
    settings = (3.0, 1.7, 1.0, 0.6, 0.3, 0.1)

    def __init__(self, monotone: Mapping[str, int], scale: Scale, prevalence: float | None) -> None:
        self._monotone, self._scale, self._prevalence = monotone, scale, prevalence

    def trace(self, fit: Rows, scored: Rows) -> Floats:
        """Of cards in whole points, so that what rounding costs is in the comparison."""
        cards = (card.in_points(uncalibrated(1)) for card in self._path(fit, self.settings))
        return np.stack([back.slope * card.margins(scored.matrix) + back.intercepts for card, back in cards])

    def fit(self, rows: Rows, setting: int) -> ScorecardFit:
        return [*self._path(rows, self.settings[: setting + 1])][-1]

    def _path(self, rows: Rows, penalties: Sequence[float]) -> Iterator[ScorecardFit]:
        features = [fine_bins(rows, at, self._monotone.get(name)) for at, name in enumerate(rows.schema.names)]
        levels = tuple(len(feature.levels) for feature in rows.schema.features)
        for intercept, fine in step_path(rows, features, penalties):
            least = max(_LEAST_WORTH, _LEAST_SHARE * sum(term.worth for term in fine))
            coarse = [term.coarse(least).averaged() for term in fine]
            terms = {at: term.centred() for at, term in enumerate(coarse) if term.worth > least}
            base = intercept + sum(term.mean for term in coarse)
            yield ScorecardFit(base, terms, levels, self._scale, self._prevalence)


def _pieces(term: Term | None, levels: int) -> tuple[Floats, Floats]:
    """A feature's knots and values, as `Additive` lays them out. A code's piece is one float wide."""
    if levels:
        knots, samples = np.zeros(levels + 1), np.array([np.nan, *range(levels)])
    else:
        binning = term.binning if term else Binning()
        cuts = np.unique([*binning.edges, *binning.codes, *np.nextafter(binning.codes, np.inf)])
        knots, samples = np.array([0.0, 0.0, *cuts]), np.array([np.nan, -np.inf, *cuts])
    return knots, term.values[places(term.binning, samples)] if term else np.zeros(len(knots))
