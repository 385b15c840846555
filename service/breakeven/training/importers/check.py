"""Compare the copy of a model with the model itself, before anything is published."""

from collections.abc import Sequence

import numpy as np

from breakeven.compiled import Floats
from breakeven.datasets.rows import Rows
from breakeven.features.schema import Schema
from breakeven.scoring.additive import Additive
from breakeven.scoring.calibration import uncalibrated
from breakeven.scoring.scorers import Binned
from breakeven.training.estimator import ROWS_CHECKED, probe_rows
from breakeven.training.export import Column, read_columns
from breakeven.training.importers.contract import Exported, Foreign

_PLEASE_REPORT = "Please report this, with the model's parameters"


def check_outputs(foreign: Foreign, margins: Floats) -> None:
    """Require one output for two classes, or else one per class. With two outputs, two classes could be swapped."""
    classes, outputs = len(foreign.classes), margins.shape[1]
    if outputs != (1 if classes == 2 else classes):
        fault = f"the copy has {outputs} output(s) for {classes} classes, so nothing was published"
        raise foreign.refusal(fault, _PLEASE_REPORT)


def check_copy(
    foreign: Foreign, scorer: Exported, columns: Sequence[Column], order: Sequence[int], rows: Rows
) -> float:
    """Return the largest difference between the copy's probabilities and the library's; raise if over the tolerance.

    The rows that are tried include missing values, every level, and values that lie exactly on splits.
    """
    probes = np.vstack((probe_rows(scorer, rows.matrix), _level_and_knot_rows(scorer, rows.schema, rows.matrix)))
    # Libraries that work in float32 refuse what it cannot hold.
    probes = foreign.predictable_rows(probes.clip(-1e38, 1e38))
    original = np.asarray(foreign.probabilities(read_columns(columns, probes)), np.float64).reshape(len(probes), -1)
    if original.shape[1] == 1:
        original = np.hstack((1 - original, original))
    margins = scorer.margins(probes)
    copied = uncalibrated(margins.shape[1]).probabilities(margins)
    difference = float(np.abs(copied - original[:, order[-copied.shape[1] :]]).max())
    if not difference <= foreign.tolerance:
        fault = f"the copy is up to {difference:.3g} off its probabilities, so nothing was published"
        raise foreign.refusal(fault, _PLEASE_REPORT)
    return difference


def _level_and_knot_rows(scorer: Exported, schema: Schema, held_out: Floats) -> Floats:
    """Make probe rows with levels that the held-out rows may lack, and with numbers on and beside any knots."""
    random = np.random.default_rng(0)
    rows = random.choice(held_out, ROWS_CHECKED)
    pieces = scorer.bins if isinstance(scorer, Binned) else scorer
    for i, feature in enumerate(schema.features):
        if feature.levels:
            rows[:, i] = np.resize(random.permutation(len(feature.levels)), len(rows))
        elif isinstance(pieces, Additive) and len(knots := pieces.knots[pieces.starts[i] + 2 : pieces.starts[i + 1]]):
            beyond = (2 * feature.low - feature.high, 2 * feature.high - feature.low)
            rows[:, i] = random.choice([*knots, *np.nextafter(knots, -np.inf), *beyond], len(rows))
    return rows
