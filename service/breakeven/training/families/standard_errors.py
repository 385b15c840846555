"""Standard errors of a two-class logistic model that was fitted by plain maximum likelihood."""

import numpy as np
from scipy import sparse

from breakeven.compiled import Floats
from breakeven.datasets.rows import Rows
from breakeven.stats.weights import group_indices

# On a standardised column, a standard error of this many log-odds means that the likelihood is flat.
_FLAT = 30
# With fewer independent draws, the sandwich is far too small.
_FEWEST_GROUPS = 30


def standard_errors(columns: Floats, probabilities: Floats, rows: Rows, terms: Floats) -> list[float | None]:
    """Return the standard error of each row of `terms`, a linear combination of the intercept and coefficients.

    They come from the inverse information matrix or, if rows are weighted or grouped, from the sandwich estimator.
    A term is None if the rows do not determine it, as when it separates the classes or repeats other terms.
    """
    design = np.column_stack((np.ones(len(rows)), columns))
    information = design.T @ (design * (rows.weights * probabilities * (1 - probabilities))[:, None])
    sizes, directions = np.linalg.eigh(information)
    spread = terms @ directions / np.sqrt(sizes := np.maximum(sizes, 1e-13 * sizes.max()))
    flat = np.square(directions) @ (1 / sizes) > _FLAT**2
    if rows.groups is not None or np.ptp(rows.weights):
        units = group_indices(rows.groups, len(rows))
        flat |= units.max() + 1 < _FEWEST_GROUPS
        residuals = sparse.csr_array((rows.weights * (rows.classes - probabilities), (units, np.arange(len(rows)))))
        spread = spread / np.sqrt(sizes) @ (residuals @ design @ directions).T
    errors = np.linalg.norm(spread, axis=1).tolist()
    return [None if term[flat].any() else error for term, error in zip(terms, errors, strict=True)]
