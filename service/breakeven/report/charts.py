"""The report's charts, from figures that are already computed."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np

from breakeven.compiled import Floats
from breakeven.evaluation.figures import PolicyAnalysis
from breakeven.model.model import Model
from breakeven.model.provenance import Compared
from breakeven.report.backtest import Backtest
from breakeven.report.canvas import ACCENT, COLOURS, GUIDE, Canvas, Chart, colour
from breakeven.report.deciles import Decile
from breakeven.report.explorer import round_cutoffs, single_cutoff_costs
from breakeven.report.regions import Regions
from breakeven.report.wording import shared_cutoff
from breakeven.stats.rates import binary_rates, class_rates

CURVE_POINTS = 400

_BAND_COLOUR = "#dbe8f6"
# No green, which a reader would take for approval wherever it fell.
_APPROVE, _DECLINE, _MIDDLE = COLOURS[0], "#b3261e", ("#e8b100", "#6f4fb3", "#8b95a1", "#8a6d1d", "#444c56")


def cost_by_cutoff(model: Model, analysis: PolicyAnalysis) -> Chart:
    """Chart the cost per case at each single cutoff, and mark the policy's."""
    canvas = Canvas("Cutoff on the probability", "Cost per case", shares="x")
    cutoffs = round_cutoffs(model)
    log_scale = cutoffs[1] < 0.005
    cutoffs = cutoffs[1:] if log_scale else cutoffs
    canvas.line(cutoffs, single_cutoff_costs(model, cutoffs), colour(0), "One cutoff for every case")
    if (shared := shared_cutoff(analysis)) is None:
        canvas.dashed_line(
            cutoffs[[0, -1]], [analysis["cost_per_row"]] * 2, "This policy: a cutoff for each case", ACCENT
        )
    else:
        canvas.dot(max(shared, cutoffs[0]), analysis["cost_per_row"], name="This policy")
    if best := analysis["empirical"]:
        canvas.axes.axvspan(*np.maximum(best["range"], cutoffs[0]), color=_BAND_COLOUR, alpha=0.7, lw=0)
        canvas.add_to_legend("Cutoffs that cannot be told from the best", _BAND_COLOUR, "band")
    if log_scale:
        canvas.axes.set_xscale("log")
    return canvas.chart()


def actions_by_amount(model: Model, regions: Regions) -> Chart:
    """Chart the action taken at each amount and probability, on a log scale if the bands would be slivers."""
    canvas = Canvas("", "Probability", shares="y")
    starts = [band["from"] for bands in regions.bands for band in bands if band["from"] > 0]
    floor = min(starts) / 2 if starts and np.median(starts) < 0.1 else 0
    colours = action_colours(model)
    for index, choice in enumerate(map(str, model.choices)):
        spans = [next((band for band in bands if band["action"] == choice), None) for bands in regions.bands]
        if any(spans):
            low, high = np.array([(band["from"], band["to"]) if band else (np.nan, np.nan) for band in spans]).T
            shade = colours[index] + "99"
            canvas.axes.fill_between(regions.amounts, np.maximum(low, floor), high, color=shade, linewidth=0)
            canvas.add_to_legend(("Flag" if index else "Pass") if model.policy.costs.two_way else choice, shade, "band")
    if regions.amounts[-1] > 30 * regions.amounts[0] > 0:
        canvas.axes.set_xscale("log")
    canvas.axes.set(yscale="log" if floor else "linear", ylim=(floor, 1), xlim=regions.amounts[[0, -1]])
    return canvas.chart()


def action_colours(model: Model) -> list[str]:
    """Return a colour for each choice of a two-class model: blue approves, red declines, others are middle actions."""
    scores, costs, approve = model.evidence.out_of_fold, model.policy.costs, model.policy.favourable
    by_class = np.array([np.nanmean(costs.of_scores(scores, actual), axis=0) for actual in (0, 1)])
    # The action that declines is the cheapest for the class that it is dearest to approve.
    unwanted = (by_class[:, approve] - by_class.min(axis=1)).argmax()
    fixed, middle = {int(by_class[unwanted].argmin()): _DECLINE, approve: _APPROVE}, cycle(_MIDDLE)
    return [fixed.get(index) or next(middle) for index in range(len(model.choices))]


def roc(model: Model) -> Chart:
    canvas = Canvas("False positive rate", "True positive rate", shares="xy")
    _draw_rate_curves(canvas, model, "false_positive_rate", "true_positive_rate")
    canvas.dashed_line([0, 1], [0, 1], "Chance")
    return canvas.chart()


def precision_recall(model: Model) -> Chart:
    canvas = Canvas("Recall", "Precision", shares="xy")
    _draw_rate_curves(canvas, model, "recall", "precision")
    if len(model.classes) == 2:
        prevalence = np.average(model.evidence.test.classes, weights=model.evidence.test.weights)
        canvas.dashed_line([0, 1], [prevalence] * 2, "Chance")
    return canvas.chart()


def gains(model: Model) -> Chart:
    """Chart the cumulative gains curve: the share of a class caught against the share of cases flagged."""
    canvas = Canvas("Share of cases, highest probability first", "Share of the class caught", shares="xy")
    _draw_rate_curves(canvas, model, "flag_rate", "true_positive_rate")
    canvas.dashed_line([0, 1], [0, 1], "Chance")
    return canvas.chart()


def calibration(model: Model, bands: Sequence[Sequence[Decile]], tested: Sequence[Backtest] = ()) -> Chart:
    """Chart observed against predicted rates by decile. With two classes, `tested` supplies the intervals."""
    canvas = Canvas("Predicted probability", "Observed rate", shares="xy")
    top = 0.0
    for index, output in enumerate(_drawn_outputs(model)):
        table = bands[output]
        predicted, observed = (np.array([band[name] for band in table], float) for name in ("predicted", "observed"))
        name = _legend_name(model, output, "Each decile, with its 95% interval")
        canvas.line(predicted, observed, colour(index), name, marker="o", markersize=4, linewidth=1.2)
        if tested:
            low, high = np.array([band["interval"] or (np.nan, np.nan) for band in tested]).T
            canvas.axes.vlines(predicted, low, high, color=colour(0), alpha=0.35, linewidth=2.5)
        top = max(top, np.nanmax(predicted), np.nanmax(observed))
    canvas.dashed_line([0, top], [0, top], "Perfect calibration")
    return canvas.chart()


def lasso_loss(candidate: Compared) -> Chart:
    """Chart the lasso's held-out loss against its penalty, and mark lambda.min and lambda.1se."""
    path = candidate["path"]
    canvas = Canvas("Penalty (lambda)", f"Held-out {path['measure']}")
    loss, error = np.array(path["loss"]), np.array(path["standard_error"])
    canvas.axes.fill_between(path["lambda"], loss - error, loss + error, color=_BAND_COLOUR, linewidth=0)
    canvas.line(path["lambda"], loss, colour(0))
    canvas.add_to_legend("One standard error", _BAND_COLOUR, "band")
    for name, penalty, shade in (("min", candidate["lambda_min"], ACCENT), ("1se", candidate["lambda_1se"], colour(2))):
        index = path["lambda"].index(penalty["lambda"])
        canvas.dot(path["lambda"][index], loss[index], shade, f"lambda.{name}: {penalty['non_zero']} non-zero")
    canvas.axes.set_xscale("log")
    return canvas.chart()


def lasso_path(candidate: Compared) -> Chart:
    """Chart the lasso's coefficients against its penalty. The legend names the first terms to enter the model."""
    path = candidate["path"]
    canvas = Canvas("Penalty (lambda)", "Standardised coefficient")
    for index, (term, sizes) in enumerate(path["standardised_coefficients"].items()):
        if index < len(COLOURS):
            canvas.line(path["lambda"], sizes, colour(index), term)
        else:
            canvas.line(path["lambda"], sizes, GUIDE, linewidth=0.6, alpha=0.6, zorder=1.7)
    canvas.axes.axvline(candidate["lambda_min"]["lambda"], color=ACCENT, linewidth=1.1, linestyle="--")
    canvas.add_to_legend("lambda.min", ACCENT, "dashes")
    canvas.axes.set_xscale("log")
    return canvas.chart()


def error_by_k(candidate: Compared) -> Chart:
    sizes, errors = candidate["by_k"]["k"], candidate["by_k"]["zero_one_loss"]
    canvas = Canvas("Neighbours (k)", "Held-out error of the majority vote", shares="y")
    canvas.line(sizes, errors, colour(0), marker="o", markersize=3.5)
    chosen = int(candidate["setting"]["k"])
    canvas.dot(chosen, errors[sizes.index(chosen)], name=f"k = {chosen}, the best by the criterion")
    canvas.axes.set_xscale("log")
    canvas.axes.set_xticks(sizes[::2])
    return canvas.chart()


def _drawn_outputs(model: Model) -> list[int]:
    """Choose the probability columns to draw: those of the commonest classes, at most one for each colour."""
    counts = np.bincount(model.evidence.test.classes, minlength=len(model.classes))
    return [0] if len(counts) == 2 else sorted(np.argsort(-counts, kind="stable")[: len(COLOURS)].tolist())


def _legend_name(model: Model, output: int, if_binary: str) -> str:
    return if_binary if len(model.classes) == 2 else str(model.classes[output])


def _draw_rate_curves(canvas: Canvas, model: Model, x: str, y: str) -> None:
    """Draw rate `y` against rate `x` over all cutoffs on the test rows, and mark the policy's operating point."""
    for index, output in enumerate(_drawn_outputs(model)):
        steps = model.evidence.test.sweeps[output]
        # Evenly along the ROC curve, so that a rare class keeps its steps.
        along = steps.positives / (steps.positives[-1] or 1) + steps.negatives / (steps.negatives[-1] or 1)
        rates = steps.rates(np.unique(np.searchsorted(along, np.linspace(0, along[-1], CURVE_POINTS))))
        canvas.line(rates[x], rates[y], colour(index), _legend_name(model, output, ""))
    matrix = np.array(model.metrics()["confusion_matrix"]["weighted_counts"])
    if len(model.classes) == 2:
        rates = _operating_points(model, matrix)
        note = ", counting each action with those more severe" if model.policy.costs.actions else ""
        canvas.dot(rates[x], rates[y], name=f"This policy{note}")
    elif not model.policy.costs.actions:
        for index, output in enumerate(_drawn_outputs(model)):
            rates = class_rates(matrix, output)
            canvas.dot(rates[x], rates[y], colour(index))
        canvas.add_to_legend("This policy", GUIDE, "dot")
    canvas.axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))


def _operating_points(model: Model, matrix: Floats) -> dict[str, Floats]:
    """Compute the binary rates at each action but the mildest, counting it and all more severe ones as a flag."""
    scores, costs = model.evidence.test, model.policy.costs
    if costs.two_way:
        return class_rates(matrix, 1)
    if_positive = scores.weights @ costs.of_scores(scores, 1)
    fp, tp = matrix[:, np.argsort(if_positive)].cumsum(axis=1)[:, :-1]
    return binary_rates(tn=matrix[0].sum() - fp, fp=fp, fn=matrix[1].sum() - tp, tp=tp)
