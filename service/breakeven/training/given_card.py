"""Training with `--card`: fit the empty points out of fold or, if there are none, relate the points to the risk."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from breakeven.compiled import Floats, Ints
from breakeven.datasets.card_file import card_features
from breakeven.datasets.dataset import Dataset
from breakeven.datasets.rows import Rows
from breakeven.datasets.splits import Folds
from breakeven.errors import InputError, option
from breakeven.features.text import fold
from breakeven.options.card import CardRow, is_imported
from breakeven.options.rating import Scale
from breakeven.scoring.calibration import Calibration
from breakeven.stats.rates import log_loss
from breakeven.stats.scores import Scores
from breakeven.stats.weights import effective_size
from breakeven.training.calibrate import as_served, at_prevalence, fit_calibration
from breakeven.training.families.bins import FEWEST_ROWS, bin_indices
from breakeven.training.families.given_bins import fit_given_bins
from breakeven.training.families.scorecard import ScorecardFit, calibration_of

# The likelihood-ratio statistic, on two degrees of freedom, that chance passes once in 1,000 times.
_MISCALIBRATED = 13.8


class FittedCard(NamedTuple):
    """A given card once it is fitted, with its scores of training rows that none of its points were fitted on."""

    fit: ScorecardFit
    calibration: Calibration
    scores: Scores
    remarks: list[str]


def fit_card(dataset: Dataset, rows: Rows, folds: Folds, monotone: Mapping[str, int]) -> FittedCard:
    """Fit the dataset's card. Unless it is imported, it is on the scale of the options and needs no calibration."""
    spec, train = dataset.spec, dataset.train
    card, scale, prevalence = spec.card_rows, Scale(**spec.scaling()), spec.prevalence

    def fitted_on(part: Rows) -> ScorecardFit:
        return fit_given_bins(part.with_imputed(), card, monotone, scale, prevalence)

    fit = fitted_on(rows)
    remarks = list(_bin_remarks(fit, rows, card))
    if is_imported(card):
        scored, margins = np.arange(len(rows)), fit.margins(rows.matrix)
        calibration = calibration_of_points(margins, rows.classes, rows.weights, prevalence)
        remarks.append(
            "the card gives every point, so only their relation to the probability was fitted. If it was developed on "
            "these rows, the figures flatter it"
        )
    else:
        scored, calibration = np.concatenate([held_out for _, held_out in folds]), calibration_of(scale)
        margins = np.concatenate([fitted_on(rows.take(part)).margins(rows.matrix[other]) for part, other in folds])
        empty = [row["place"] for row in card if "points" not in row]
        if 2 * len(empty) < len(card):
            remarks.append(
                f"the card has no points on {', '.join(empty[:5])}{' and others' * (len(empty) > 5)}, so it is not "
                f"imported. Those are fitted, and all the points are taken to be on the scale of {scale.points:g} at "
                f"odds of {scale.odds:g}, with {scale.pdo:g} to double them. To import it, fill in every row"
            )
        if any("points" in row for row in card):
            remarks += _scale_remarks(calibration, margins, rows.take(scored), prevalence)
    scores = train.labelled.scores(train.rows[scored], calibration.probabilities(margins), prevalence)
    if rows.times is not None:
        scores = as_served(scores, calibration.probabilities(fit.margins(rows.matrix[scored])))
    return FittedCard(fit, calibration, scores, remarks)


def calibration_of_points(margins: Floats, classes: Ints, weights: Floats, prevalence: float | None) -> Calibration:
    """Fit the relation of an imported card's negated points to the probability. Raise if they do not rank the rows."""
    # Calibration expects margins that spread about as log-odds do, and points can be on any scale.
    spread = float(margins.std()) or 1.0
    fitted = fit_calibration(margins / spread, classes, weights, floor=False)
    if fitted.slope < 1e-6:
        raise InputError(
            f"on these rows, more points on the card do not mean less risk. Check {option('positive')}, and that the "
            "safer bins have the higher points"
        )
    return at_prevalence(replace(fitted, slope=fitted.slope / spread), classes, weights, prevalence)


def _scale_remarks(calibration: Calibration, margins: Floats, rows: Rows, prevalence: float | None) -> Iterator[str]:
    """Yield a warning if the points that were given make the probabilities clearly wrong out of fold."""
    in_sample = calibration
    if prevalence is not None:
        shift = at_prevalence(calibration, rows.classes, rows.weights, prevalence).intercepts[0]
        in_sample = replace(calibration, intercepts=(2 * calibration.intercepts[0] - shift,))
    logits = in_sample.linear(margins)
    refitted = fit_calibration(logits, rows.classes, rows.weights, floor=False).probabilities(logits)
    ours, best = (log_loss(p, rows.classes, rows.weights) for p in (in_sample.probabilities(margins), refitted))
    if 2 * effective_size(rows.weights) * (ours - best) > _MISCALIBRATED:
        yield (
            "the points that the card gives do not suit the scale on these rows, so the probabilities are off and the "
            "decisions cost more. Empty more of the points, the base's too, or give the card's own --points and --pdo"
        )


def _bin_remarks(fit: ScorecardFit, rows: Rows, card: Sequence[CardRow]) -> Iterator[str]:
    """Yield notes on bins that are too small to fit, and on values that the card's author may have overlooked."""
    by_name = card_features(card)
    for column, term in fit.terms.items():
        feature, binning = rows.schema.features[column], term.binning
        counts = np.bincount(bin_indices(binning, rows.matrix[:, column]), minlength=binning.size)
        written = by_name[fold(feature.name)].rows
        basis = "very little" if rows.imputed is None else "inferred outcomes"
        for row, count in zip(written[: binning.ordinary], counts, strict=False):
            if row and "points" not in row and count < FEWEST_ROWS:
                size = f"has {count} training rows with outcomes"
                yield f'the bin "{row["bin"]}" of {feature.name} {size}, so its points rest on {basis}'
        if written[-1] is None and counts[-1]:
            yield f"{feature.name} has no `missing` row, so {counts[-1]:,} row(s) without it get average points"
        if feature.known_levels and counts[-2] >= FEWEST_ROWS:
            yield f"{counts[-2]:,} training rows have a level of {feature.name} that no bin lists, and count as unseen"
        if codes := [f"{code:.15g}" for code in rows.codes.get(column, ()) if code not in binning.codes]:
            yield f"{feature.name} has what looks like a special code, {codes[0]}, which the card takes as a quantity"
