"""A candidate's margins on held-out rows, with unlearned values scored as the service scores them."""

from dataclasses import replace

import numpy as np

from breakeven.compiled import Floats
from breakeven.datasets.rows import Rows
from breakeven.scoring.averaging import Averaging
from breakeven.training.families.contract import Candidate


def averaged_trace(candidate: Candidate, fit: Rows, scored: Rows) -> Floats:
    """As `Candidate.trace`: settings by rows by outputs."""
    copies = Averaging(scored.schema).copies(scored.matrix)
    repeated = scored.take(np.repeat(np.arange(len(scored)), np.diff(copies.starts)))
    trace = candidate.trace(fit, replace(repeated, matrix=copies.matrix, weights=repeated.weights * copies.weights))
    return np.stack([copies.mean(margins) for margins in trace])
