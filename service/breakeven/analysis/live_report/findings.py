"""Whether anything needs doing, in plain words."""

import math
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from breakeven.analysis.live_report.calendar import in_words
from breakeven.analysis.live_report.facts import Account, Facts
from breakeven.analysis.live_report.withholding import FEWEST_OUTCOMES, TOLERABLE_GAP, Withheld, awaited_share
from breakeven.features.labels import Label
from breakeven.model.model import Model
from breakeven.model.profile import FEWEST_IN_BIN
from breakeven.report.wording import between, figure, percent

# Beside being more than chance, a gap must be this share of what was expected.
MATERIAL = 0.1
STANDARD_ERRORS = 3
NAMES_SHOWN = 3


class Finding(NamedTuple):
    """One that is not `urgent` is only to be known."""

    urgent: bool
    title: str
    text: str
    command: str = ""


def findings(facts: Facts) -> list[Finding]:
    """The urgent ones first."""
    if not facts.steps:
        return []
    found = [*_outcomes(facts), *_performance(facts), *_adverse(facts), *_drifted(facts)]
    return sorted(found, key=lambda finding: not finding.urgent)


def named(model: Model, label: Label) -> str:
    """A bare 1 or true does not read as a class in a sentence."""
    return f"“{label}”" if isinstance(label, str) else f"“{model.provenance.spec.target}={label}”"


def _outcomes(facts: Facts) -> Iterator[Finding]:
    """Why the cost is withheld or in doubt, and the way out."""
    account, model = facts.subject, facts.model
    figures, feedback, urgent = account.figures, model.policy.feedback, facts.serves(account.model.version)
    record = f"breakeven outcomes FILE --log LOG --name {model.name}"
    if account.withheld is Withheld.YOUNG:
        if facts.current["decisions"]:
            text = f"An outcome takes {feedback.label_delay} to be known, and no case is that old."
            yield Finding(False, "It is too early to tell.", f"{text} Record outcomes as they come.", record)
    elif account.withheld is Withheld.FEW:
        text = f"{figures['rows']} are known, and a figure needs {FEWEST_OUTCOMES}. Record more as they come."
        yield Finding(False, "There are too few outcomes to tell.", text, record)
    elif account.withheld is Withheld.NONE:
        text = "No case has one, so nothing shows whether the decisions were right."
        yield Finding(urgent, "Record the outcomes.", text, record)
    elif account.withheld and len(model.classes) > 2:
        text = f"{_coverage(account)} Those do not stand for the rest. Record every outcome, or a random sample's."
        yield Finding(urgent, "Record the missing outcomes.", text, record)
    elif account.withheld:
        yield from _selective(facts, record)
    elif (share := awaited_share(figures)) > TOLERABLE_GAP:
        text = (
            f"{percent(share)} of the cases that should have an outcome have none, and the cost leaves them out. "
            "It is wrong if one kind of outcome is reported sooner or more often."
        )
        yield Finding(urgent, "Record the missing outcomes.", text, record)


def _selective(facts: Facts, record: str) -> Iterator[Finding]:
    account, model = facts.subject, facts.model
    feedback, urgent = model.policy.feedback, facts.serves(account.model.version)
    policy = f"breakeven policy --name {model.name}"
    if account.lacks_let_through:
        text = (
            f"{_coverage(account)} Those do not stand for the rest. Record the others; or, if no news is good news, "
            "say how long news takes and what silence means."
        )
        usual = shlex.quote(str(model.classes[0 if model.policy.costs.actions else model.policy.favourable]))
        command = f"{policy} --label-delay {feedback.label_delay or '90d'} --assume {usual} --promote"
        yield Finding(urgent, "Account for the missing outcomes.", text, command)
    elif feedback.explore is None:
        text = (
            f"{_coverage(account)} A case that is turned away never shows what it would have done, so a cost from the "
            "others would be wrong. Let a few of them through at random."
        )
        yield Finding(urgent, "Start exploring.", text, f"{policy} --explore 0.05 --promote")
    else:
        text = f"{_coverage(account)} The cost can be told once the cases that are explored have theirs."
        awaited = bool(account.figures["cases"]["awaited"] and account.figures["exploration"]["cases"])
        yield Finding(urgent and awaited, "The cases turned away lack outcomes.", text, record)


def _coverage(account: Account) -> str:
    model, coverage = account.model, account.figures["coverage"].values()
    shares = [(own["share"], at) for at, own in enumerate(coverage) if own["share"] is not None]
    ends = dict.fromkeys((max(shares), min(shares)))
    parts = (f"{percent(share)} of the cases decided {named(model, model.choices[at])}" for share, at in ends)
    return f"An outcome is known for {', and '.join(parts)}."


def _performance(facts: Facts) -> Iterator[Finding]:
    accounts, model = [own for own in (facts.recent, facts.subject) if own], facts.subject.model
    urgent = facts.serves(model.version)
    symptoms = (symptom(account) for symptom in (_dearer, _losing, _miscalibrated) for account in accounts)
    if found := next(filter(None, symptoms), None):
        title, text = found
        if not urgent:
            yield Finding(False, f"Version {model.version}, which is not live now: {title}.", text)
        elif facts.subject.withheld:
            # Retraining refuses such cases, and the way out of that is a finding already.
            yield Finding(True, f"{title.capitalize()}.", text)
        else:
            how = " --calibration-only" if model.provenance.imported else ""
            yield Finding(True, f"Retrain: {title}.", text, f"breakeven retrain --log LOG --name {model.name}{how}")


def _when(account: Account) -> str:
    return f"Since {in_words(account.since)}" if account.since else "So far"


def _dearer(account: Account) -> tuple[str, str] | None:
    cost, expected = account.figures["cost"], account.expected
    realised, spread = cost["per_row"], cost["per_row_interval"]
    if account.withheld or expected is None or realised is None or spread is None:
        return None
    if spread[0] <= expected or realised - expected <= MATERIAL * abs(expected):
        return None
    return "the decisions cost more than the model expects", (
        f"{_when(account)}, a case has cost {figure(realised, 3)} ({between(spread, lambda x: figure(x, 3))}), "
        f"where it expected {figure(expected, 3)}."
    )


def _losing(account: Account) -> tuple[str, str] | None:
    cost = account.figures["cost"]
    if account.withheld or (spread := cost["saved_interval"]) is None or spread[1] >= 0:
        return None
    return "the model is losing money", (
        f"{_when(account)}, it has cost {figure(-(cost['saved'] or 0))} more than deciding {best_blanket(account)} "
        "for every case."
    )


def best_blanket(account: Account) -> str:
    totals = [total or 0 for total in account.figures["cost"]["blankets"].values()]
    return named(account.model, account.model.choices[totals.index(min(totals))])


def _miscalibrated(account: Account) -> tuple[str, str] | None:
    """The bands are pooled, so that ten of them are not ten chances of a false alarm."""
    rows = predicted = observed = variance = 0.0
    for band in account.bands:
        low, high = band["observed_interval"] or (0, 1)
        rows += band["rows"]
        predicted += band["rows"] * (band["predicted"] or 0)
        observed += band["rows"] * (band["observed"] or 0)
        variance += (band["rows"] * (high - low) / (2 * 1.96)) ** 2
    gap, model = abs(observed - predicted), account.model
    if gap <= max(STANDARD_ERRORS * math.sqrt(variance), MATERIAL * min(predicted, rows - predicted)):
        return None
    event = f"were {named(model, model.classes[1])}" if len(model.classes) == 2 else "were of their most probable class"
    return "the probabilities are off", (
        f"{_when(account)}, {percent(observed / rows)} of the cases with an outcome {event}, where the model "
        f"predicted {percent(predicted / rows)}."
    )


def _adverse(facts: Facts) -> Iterator[Finding]:
    version, audits = facts.audit
    for column, audit in audits.items():
        groups = [own for own in audit["groups"] if own.get("adverse") and own["rows"] >= FEWEST_IN_BIN]
        if groups:
            text = (
                f"Under version {version}, cases of {_listed([own['group'] for own in groups])} are let through less "
                f"than four fifths as often as those of “{audit['reference']}”, and chance does not explain it."
            )
            yield Finding(facts.serves(version), f"Review the impact by {column}.", text)


def _drifted(facts: Facts) -> Iterator[Finding]:
    """Drift alone costs nothing, so it is never urgent."""
    judged = [(start, own) for start, own in facts.drift.items() if own.figures["enough_rows"]]
    for start, (version, figures) in judged[-1:]:
        if facts.serves(version) and (figures["drifted"] or figures["score"]["drifted"]):
            moved = _listed(figures["drifted"]) or "the score"
            text = f"In the {facts.by} from {in_words(start)}, {moved} had moved. Expected figures may be off."
            yield Finding(False, "The cases differ from those of training.", text)


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(f"“{name}”" for name in names[:NAMES_SHOWN]) + more
