"""Decide how many rows and folds of a large table the model search needs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from breakeven.datasets.rows import Rows
from breakeven.datasets.splits import Folds
from breakeven.errors import option
from breakeven.options.spec import Spec
from breakeven.training.parallel import Runner, run_fits, run_sequentially
from breakeven.training.sampling import WeightedSample, commonest_class, draw_sample, full_sample

LARGE_TABLE = 100_000
# Candidates are compared on just enough folds to score this many rows of each class.
ROWS_TO_COMPARE = 1000
# The sample takes 40,000 rows of the commonest class, plus 3 for each row of another class.
DRAWN, DRAWN_FOR_EACH = 40_000, 3
# A smaller sample's few fits take seconds, so workers would add their imports and memory and save little.
SAMPLE_CELLS_WORTH_A_PROCESS = 3_000_000


@dataclass(frozen=True)
class Effort:
    """The data that the search uses: a `sample` of rows, and the last `compared` folds for comparing candidates.

    The folds and the final model share the sample. Fitted on a larger one, the final model would differ from the fold
    models that its calibration and limits are learned from.
    """

    compared: int
    sample: WeightedSample

    def runner(self, rows: Rows) -> Runner:
        """Choose between fitting in parallel processes and in this one, by the size of the sample."""
        cells = len(self.sample.indices) * rows.matrix.shape[1]
        in_parallel = self.sample.has_all_rows or cells >= SAMPLE_CELLS_WORTH_A_PROCESS
        return partial(run_fits, cells=cells) if in_parallel else run_sequentially

    def remarks(self, rows: Rows, folds: Folds) -> Iterator[str]:
        """Yield notes for the user if training sampled the rows or compared on fewer folds."""
        if not self.sample.has_all_rows:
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
    """Choose the sample and folds. A user who names a family other than boosting gets every row and fold."""
    in_full = spec.exhaustive or spec.unpenalised or rows.imputed is not None
    if len(rows) < LARGE_TABLE or in_full or set(spec.model) - {"boosting"}:
        return Effort(len(folds), full_sample(rows))
    # Count from the last fold: in a split by time, it has the most rows to fit on and the latest rows to score.
    scored = [np.bincount(rows.classes[test], rows.weights[test] > 0, len(rows.labels)) for _, test in reversed(folds)]
    compared = 1 + int((np.cumsum(scored, axis=0).min(axis=1)[:-1] < ROWS_TO_COMPARE).sum())
    common = rows.classes == commonest_class(rows)
    sample = draw_sample(rows, DRAWN + DRAWN_FOR_EACH * int((~common).sum()), spec.seed)
    # A small fold, as the first in order of time can be, may be left without the class.
    keeps_class = all(sample.factors[part[common[part]]].any() for fold in folds for part in fold if common[part].any())
    return Effort(compared, sample if keeps_class else full_sample(rows))
