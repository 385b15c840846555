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
    """All that follows reads two classes from one output. A copy with two could be exact, and yet be read backwards."""
    classes, outputs = len(foreign.classes), margins.shape[1]
    if outputs != (1 if classes == 2 else classes):
        raise foreign.refusal(
            f"the copy has {outputs} output(s) for {classes} classes, so nothing was published", _PLEASE_REPORT
        )


def check_copy(
    foreign: Foreign, scorer: Exported, columns: Sequence[Column], order: Sequence[int], rows: Rows
) -> float:
    """The largest difference from the library's own probabilities, with gaps, all levels and values on splits too."""
    probes = np.vstack((probe_rows(scorer, rows.matrix), _on_each_piece(scorer, rows.schema, rows.matrix)))
    # Libraries that work in float32 refuse what it cannot hold.
    probes = foreign.answerable(probes.clip(-1e38, 1e38))
    theirs = np.asarray(foreign.probabilities(read_columns(columns, probes)), np.float64).reshape(len(probes), -1)
    if theirs.shape[1] == 1:
        theirs = np.hstack((1 - theirs, theirs))
    margins = scorer.margins(probes)
    ours = uncalibrated(margins.shape[1]).probabilities(margins)
    gap = float(np.abs(ours - theirs[:, order[-ours.shape[1] :]]).max())
    if not gap <= foreign.tolerance:
        raise foreign.refusal(
            f"the copy is up to {gap:.3g} off its probabilities, so nothing was published", _PLEASE_REPORT
        )
    return gap


def _on_each_piece(scorer: Exported, schema: Schema, held_out: Floats) -> Floats:
    """Rows with levels that the held-out rows may lack, and with numbers on and beside any knots."""
    random = np.random.default_rng(0)
    rows = random.choice(held_out, ROWS_CHECKED)
    pieces = scorer.bins if isinstance(scorer, Binned) else scorer
    for at, feature in enumerate(schema.features):
        if feature.levels:
            rows[:, at] = np.resize(random.permutation(len(feature.levels)), len(rows))
        elif isinstance(pieces, Additive) and len(knots := pieces.knots[pieces.starts[at] + 2 : pieces.starts[at + 1]]):
            beyond = (2 * feature.low - feature.high, 2 * feature.high - feature.low)
            rows[:, at] = random.choice([*knots, *np.nextafter(knots, -np.inf), *beyond], len(rows))
    return rows
