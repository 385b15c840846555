"""The result of each of the report's checks, in a sentence or two for the first page."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from breakeven.evaluation.audit import FOUR_FIFTHS
from breakeven.evaluation.figures import Audit, AuditedGroup
from breakeven.evaluation.metrics import FEWEST_TO_RANK, ranked_classes
from breakeven.model.model import Model
from breakeven.model.profile import FEWEST_IN_BIN
from breakeven.report.backtest import Backtest
from breakeven.report.validation import has_shifted, score_stability, split_at_random
from breakeven.report.wording import counted, fixed, label_in_words, listed, percent, rule_remarks, unworded_declines


@dataclass(frozen=True)
class Finding:
    """The result of one check. `section` is the id of the section with the details. A failure is marked `alert`."""

    section: str
    title: str
    text: str
    mark: Literal["", "caution", "alert"] = ""


def findings(model: Model, backtests: Mapping[str, Sequence[Backtest]]) -> Iterator[Finding]:
    """Yield the first page's findings, which cover all that later sections mark. `backtests` has grades and deciles."""
    yield _calibration_finding(model, backtests)
    yield _stability_finding(model)
    for column, audit in model.evaluation.get("audit", {}).items():
        yield _audit_finding(model, column, audit)
    for name, remark in rule_remarks(model.evaluation.get("rules", {}), model.provenance).items():
        yield Finding("rules", "Rules", f"The rule “{name}” {remark}.", "caution")
    if overrun := model.provenance.overrun:
        yield Finding("rules", "Rules", f"The rules overrun a cap. {overrun}.", "alert")
    if model.policy.reason_codes and (unworded := unworded_declines(model.provenance.main_reasons)):
        yield Finding("features", "Wording", unworded, "caution")
    if uncoded := features_without_codes(model):
        yield Finding("features", "Reasons", f"There is no reason code for {listed(uncoded)}.", "caution")
    yield _test_set_finding(model)


def features_without_codes(model: Model) -> list[str]:
    """The features that have no reason code, in a version that uses such codes."""
    coded = {feature for code in model.policy.reason_codes for feature in code.features}
    return [name for name in model.schema.names if coded and name not in coded]


def _calibration_finding(model: Model, backtests: Mapping[str, Sequence[Backtest]]) -> Finding:
    tested = {kind: bands for kind, bands in backtests.items() if any(band["p_value"] is not None for band in bands)}
    if not tested:
        needed = "two classes" if len(model.classes) > 2 else f"{FEWEST_IN_BIN} cases in a decile"
        return Finding("calibration", "Calibration", f"Not tested: the test needs {needed}.")
    failures = [
        f"In {len(marked)} of {counted(len(bands), kind)}, chance does not explain the gap: the model predicts "
        + listed([f"{percent(band['predicted'])} where {percent(band['observed'])} is observed" for band in marked])
        + "."
        for kind, bands in tested.items()
        if (marked := [band for band in bands if band["marked"]])
    ]
    if failures:
        return Finding("calibration", "Calibration", " ".join(failures), "alert")
    passed = f"In every {' and '.join(tested)} that could be tested, chance can explain the gap"
    return Finding("calibration", "Calibration", f"{passed} between the predicted and the observed rate.")


def _stability_finding(model: Model) -> Finding:
    sample, score = model.provenance.sample, score_stability(model)
    measured = [("the score", score)] if score else []
    measured += sample.stability.items() if sample else ()
    shifted = [name for name, stability in measured if has_shifted(stability)]
    sentences = [f"Shifted between training and test: {listed(shifted)}."] if shifted else []
    if split_at_random(model):
        sentences.append("Not tested over time: the test cases were drawn at random.")
    elif not measured:
        sentences.append(f"Not tested: {'there are too few cases' if sample else 'this version kept no figures'}.")
    elif not score:
        if not shifted:
            sentences.append("No shift is shown between training and test in any feature.")
        sentences.append("The score's stability is not known.")
    elif not shifted:
        sentences.append("No shift is shown between training and test, in the score or in any feature.")
    return Finding("stability", "Stability", " ".join(sentences), "alert" if shifted else "")


def _audit_finding(model: Model, column: str, audit: Audit) -> Finding:
    """Report the four-fifths test, and the gap in decisions, which can be wide even where that test is passed."""
    by_name = {group["group"]: group for group in audit["groups"]}
    reference = by_name.pop(audit["reference"] or "", None)
    others = [group for group in by_name.values() if group["rows"] >= FEWEST_IN_BIN or group["adverse"]]
    if reference is None or reference["rows"] < FEWEST_IN_BIN or not reference["favourable_rate"] or not others:
        needed = f"two groups of {FEWEST_IN_BIN} cases, and a reference group with some favourable decisions"
        needed = "two classes" if len(model.classes) > 2 else needed
        return Finding("audit", "Audit", f"By {column}, the four-fifths test was not made: it needs {needed}.")

    def impact_ratio(group: AuditedGroup) -> float:
        return group["adverse_impact_ratio"] or 0

    def name(group: AuditedGroup) -> str:
        return f"“{group['group']}”" if group["rows"] >= FEWEST_IN_BIN else "a very small group"

    def unfavourable(group: AuditedGroup) -> str:
        return percent(1 - (group["favourable_rate"] or 0))

    others.sort(key=impact_ratio)
    adverse = [group for group in others if group["adverse"]]
    below = [group for group in others if impact_ratio(group) < FOUR_FIFTHS]
    significant = [group for group in others if (group["p_value"] or 0) < audit["significance_level"]]
    if adverse:
        verdict = f"the impact is adverse for {listed(list(map(name, adverse)))}: the four-fifths test is failed"
    elif below:
        verdict = f"the four-fifths test is failed for {listed(list(map(name, below)))}, but chance can explain that"
    else:
        verdict = "every group that could be tested passes the four-fifths test"
    sentences = [f"By {column}, {verdict}."]
    notable = [group for group in others if group in below or group in significant]
    widest = max(others, key=lambda group: abs(1 - impact_ratio(group)))
    if gaps := [
        f"{unfavourable(group)} for {name(group)} (impact ratio {fixed(impact_ratio(group))})"
        for group in notable or [widest]
        if group["rows"] >= FEWEST_IN_BIN
    ]:
        share = f"The share {_unfavourable_in_words(model)} is {unfavourable(reference)} for {name(reference)}"
        sentences.append(f"{share}, against {listed(gaps)}.")
    if significant:
        sentences.append(f"Chance does not explain the gap for {listed(list(map(name, significant)))}.")
    return Finding("audit", "Audit", " ".join(sentences), "alert" if adverse else "caution" if notable else "")


def _unfavourable_in_words(model: Model) -> str:
    """Return the phrase for a case that does not get the favourable choice, such as "flagged"."""
    favourable = model.policy.favourable
    if model.policy.costs.two_way:
        return "not flagged" if favourable else "flagged"
    return f"not given “{model.choices[favourable]}”"


def _test_set_finding(model: Model) -> Finding:
    """Describe the test rows: their time span, and whether each class has enough of them."""
    spec, timeline, test = model.provenance.spec, model.provenance.timeline, model.evidence.test
    names = [label_in_words(label, spec.target) for label in model.classes]
    counts = np.bincount(test.classes, minlength=len(names))
    sentences = []
    if timeline:
        first, last = timeline.test
        span = f"they are all from {first}" if first == last else f"they run from {first} to {last}"
        sentences.append(f"By the column “{spec.time}”, {span}.")
    too_few = counts.min() < FEWEST_TO_RANK
    rarest = f"The rarest class, {names[counts.argmin()]}, has {counted(int(counts.min()), 'case')}"
    sentences.append(f"{rarest}, too few to judge it by." if too_few else f"{rarest}.")
    ranked = ranked_classes(test)
    if len(names) > 2 and (left_out := [name for index, name in enumerate(names) if index not in ranked]):
        reason = f"a class needs {FEWEST_TO_RANK} cases, and as many of the others"
        sentences.append(
            f"The mean AUC leaves out {listed(left_out)}: {reason}." if ranked else f"There is no mean AUC: {reason}."
        )
    return Finding("sample", "Test cases", " ".join(sentences), "alert" if too_few else "")
