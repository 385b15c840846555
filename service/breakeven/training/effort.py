"""How much of a table each stage of the search needs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from breakeven.datasets.rows import Rows
from breakeven.datasets.splits import Folds
from breakeven.errors import option
from breakeven.options.spec import Spec
from breakeven.training.parallel import Runner, run_fits, run_in_turn
from breakeven.training.sampling import WeightedSample, commonest_class, draw, whole

LARGE_TABLE = 100_000
# Candidates are compared on as many folds as score this many rows of each class.
ROWS_TO_COMPARE = 1000
# Of the commonest class, so many rows are drawn, and so many more for each other row.
DRAWN, DRAWN_FOR_EACH = 40_000, 3
# A smaller sample's few fits take seconds, so workers would add their imports and memory and save little.
SAMPLE_CELLS_WORTH_A_PROCESS = 3_000_000


@dataclass(frozen=True)
class Effort:
    """The candidates are compared on the last `compared` folds.

    The folds and the final model share one `sample`. With a larger one of its own, the final model would not be like
    those that its calibration and limits are learned from.
    """

    compared: int
    sample: WeightedSample

    def runner(self, rows: Rows) -> Runner:
        cells = len(self.sample.places) * rows.matrix.shape[1]
        shared = self.sample.is_whole or cells >= SAMPLE_CELLS_WORTH_A_PROCESS
        return partial(run_fits, cells=cells) if shared else run_in_turn

    def remarks(self, rows: Rows, folds: Folds) -> Iterator[str]:
        if not self.sample.is_whole:
            common = rows.classes == commonest_class(rows)
            yield (
                f"the models were fitted on a weighted sample of {np.count_nonzero(self.sample.factors[common]):,} of "
                f"the {common.sum():,} training rows of the class {rows.labels[commonest_class(rows)]}, and on "
                f"all {(~common).sum():,} other rows. The calibration, the limits and the test figures use no sample; "
                f"{option('exhaustive')} fits on every row"
            )
        if self.compared < len(folds):
            yield (
                f"the candidates were compared on {self.compared} of the {len(folds)} folds, which is enough for a "
                f"table this large, and the best was then fitted on each; {option('exhaustive')} compares on all"
            )


def effort_for(rows: Rows, folds: Folds, spec: Spec) -> Effort:
    """Whoever names another family than boosting wants that family's own fit, and gets it on every row and fold."""
    if len(rows) < LARGE_TABLE or spec.exhaustive or spec.unpenalised or set(spec.model) - {"boosting"}:
        return Effort(len(folds), whole(rows))
    # From the last, since in order of time that fold has the most to fit on and the latest rows to score.
    scored = [np.bincount(rows.classes[own], rows.weights[own] > 0, len(rows.labels)) for _, own in reversed(folds)]
    compared = 1 + int((np.cumsum(scored, axis=0).min(axis=1)[:-1] < ROWS_TO_COMPARE).sum())
    common = rows.classes == commonest_class(rows)
    sample = draw(rows, DRAWN + DRAWN_FOR_EACH * int((~common).sum()), spec.seed)
    # A small fold, as the first in order of time can be, may be left without the class.
    holds = all(sample.factors[part[common[part]]].any() for fold in folds for part in fold if common[part].any())
    return Effort(compared, sample if holds else whole(rows))
