"""What a version's user should check or act on."""

import re
from collections.abc import Iterable, Iterator

from breakeven.evaluation.figures import Audit
from breakeven.model.provenance import Provenance
from breakeven.phrases import abridged
from breakeven.registry.manifest import Manifest
from breakeven.report.wording import (
    caps_passed,
    figure,
    inferred_note,
    listed,
    rule_remarks,
    unworded_declines,
)

# Versions store their remarks as text, so the kinds are told apart by their words. Any other remark needs attention.
# These are made on normal use and ask for nothing, so only `show` prints them.
_ROUTINE = re.compile(
    r"^rows that share a value of|^no case gets a probability under"
    r"|^the models were fitted on a weighted sample|^the candidates were compared on|^knn did best"
    r"|^left out the (first column|index)|^--history tried"
)
# These say how the data or the model was read.
_BACKGROUND = re.compile(
    r"^read sheet|^imported from|^requests carry|^a case without a score|^as early stopping chose"
    r"|^the scorer is that of|^left out: |Such a value is taken as a code"
)
_ABOUT_A_FEATURE = re.compile(r"(.+) (is a feature, and by its name .*)")
_MOST_NAMED = 10


def remarks_of(training: Provenance) -> list[str]:
    """Return the remarks to print. A cost column that is a feature matters only if it tracks an excluded column."""
    return [remark for remark in training.remarks if "is a feature too, and may be made from" not in remark]


def background(remarks: Iterable[str]) -> list[str]:
    return [remark for remark in remarks if _BACKGROUND.search(remark)]


def training_warnings(manifest: Manifest) -> Iterator[str]:
    """Yield the warnings about the data and the fit, such as of a leak."""
    by_feature = {}
    for remark in remarks_of(manifest.training):
        if found := _ABOUT_A_FEATURE.fullmatch(remark):
            by_feature[found[1]] = found[2]
        elif not (_ROUTINE.search(remark) or _BACKGROUND.search(remark)):
            yield f"{remark}."
    yield from _merged(by_feature)
    if stored := manifest.training.fit.get("stored_rows"):
        yield f"A kNN model holds its {stored:,} training rows: guard the registry as you guard the data."


def policy_warnings(manifest: Manifest) -> Iterator[str]:
    """Yield the warnings that a new policy can change: of adverse impact, rules, reasons and inferred outcomes."""
    training, metrics = manifest.training, manifest.metrics
    for column, audit in metrics.get("audit", {}).items():
        if ratios := [_ratio(group["group"], audit) for group in audit["groups"] if group.get("adverse")]:
            yield (
                f"Adverse impact by {column}, with an impact ratio under 0.8 against “{audit['reference']}”: "
                f"{listed(ratios, most=_MOST_NAMED)}.{_proxy(audit)}"
            )
    if training.overrun:
        yield f"The rules overrun a cap, so a release needs --force. {training.overrun}."
    else:
        yield from caps_passed(manifest.threshold, metrics)
    yield from _merged(rule_remarks(metrics.get("rules", {}), training), "rule ")
    unworded = unworded_declines(training.main_reasons) if training.spec.reason_codes else None
    yield from filter(None, (unworded, inferred_note(manifest.threshold)))


def passed_audits(manifest: Manifest) -> Iterator[str]:
    """Yield a line for each audit that marks no group as adverse."""
    for column, audit in manifest.metrics.get("audit", {}).items():
        ratios = {g["group"]: ratio for g in audit["groups"] if (ratio := g.get("adverse_impact_ratio")) is not None}
        if ratios and not any(group.get("adverse") for group in audit["groups"]):
            lowest = _ratio(min(ratios, key=ratios.__getitem__), audit)
            proxy = _proxy(audit)
            yield f"Audit by {column}: no group is marked adverse. The lowest impact ratio is for {lowest}.{proxy}"


def _ratio(name: str, audit: Audit) -> str:
    group = next(group for group in audit["groups"] if group["group"] == name)
    return f"“{name}” ({figure(group.get('adverse_impact_ratio'), 2)})"


def _proxy(audit: Audit) -> str:
    if not (proxies := audit.get("proxies")):
        return ""
    return f" The closest proxy is {proxies[0]['feature']} (Cramér's V {proxies[0]['cramers_v']:.2f})."


def _merged(remarks: dict[str, str], noun: str = "") -> Iterator[str]:
    """Yield each remark after the name that it is about, or once after all the names that share it."""
    for remark in dict.fromkeys(remarks.values()):
        names = [name for name in remarks if remarks[name] == remark]
        subject = (
            f"Each {noun}of {abridged(names, _MOST_NAMED)}" if len(names) > 1 else f"The {noun}" * bool(noun) + names[0]
        )
        yield f"{subject} {remark}."
