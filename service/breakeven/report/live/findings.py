"""The live report's findings: what needs doing, in plain words."""

import shlex
from collections.abc import Iterator
from datetime import date
from typing import NamedTuple

from breakeven.model.profile import FEWEST_IN_BIN
from breakeven.report.live.calendar import in_words
from breakeven.report.live.drift import PeriodDrift
from breakeven.report.live.facts import Account, Facts
from breakeven.report.live.symptoms import worst_symptom
from breakeven.report.live.withholding import FEWEST_OUTCOMES, TOLERABLE_GAP, Withheld, awaited_share
from breakeven.report.live.wording import named, when
from breakeven.report.wording import percent

NAMES_SHOWN = 3

_CHECK_REPORTS = "Check that outcomes are being reported."
_RECORD_MISSING = "Record the missing outcomes."


class LiveFinding(NamedTuple):
    """A finding in the live report: a task if `urgent`, or else a note. `command` is a suggested next step."""

    urgent: bool
    title: str
    text: str
    command: str = ""

    @property
    def doubts_the_cost(self) -> bool:
        return self.title in (_CHECK_REPORTS, _RECORD_MISSING)


def findings(facts: Facts) -> list[LiveFinding]:
    """Return the live report's findings, the urgent ones first."""
    if not facts.periods:
        return []
    checks = (_outcome_findings, _performance_findings, _adverse_impact_findings, _drift_findings)
    distinct = {finding.title: finding for check in checks for finding in check(facts)}
    return sorted(distinct.values(), key=lambda finding: not finding.urgent)


def _outcome_findings(facts: Facts) -> Iterator[LiveFinding]:
    """Yield the finding, if any, that says why the realised cost is withheld or in doubt, and what to do."""
    account, model = facts.subject, facts.model
    figures, delay, urgent = account.figures, model.policy.feedback.label_delay, facts.is_serving(model.version)
    record = f"breakeven outcomes FILE --log LOG --name {model.name}"
    if account.withheld is Withheld.YOUNG:
        if facts.current["decisions"]:
            text = f"An outcome takes {delay} to be known, and no case is that old. Record outcomes as they come."
            yield LiveFinding(False, "It is too early to tell.", text, record)
    elif account.withheld is Withheld.FEW:
        text = f"A figure needs {FEWEST_OUTCOMES}, and the log has {figures['rows']}. Record more as they come."
        yield LiveFinding(False, "There are too few outcomes to tell.", text, record)
    elif account.withheld is Withheld.UNEXPLORED:
        text = "The cost can be told once some have been, and have their outcomes."
        yield LiveFinding(False, "None of the declined cases has been explored yet.", text)
    elif account.withheld is Withheld.NONE:
        text = "No case has one, so nothing shows whether the decisions were right."
        yield LiveFinding(urgent, "Record the outcomes.", text, record)
    elif account.withheld is Withheld.ALL_ASSUMED:
        text = f"None has been, so all {figures['rows']:,} are only assumed. Either none went wrong, or none is sent."
        yield LiveFinding(urgent, _CHECK_REPORTS, text, record)
    elif account.withheld and len(model.classes) > 2:
        text = f"{_coverage(account)} Those do not stand for the rest. Record every outcome, or a random sample's."
        yield LiveFinding(urgent, _RECORD_MISSING, text, record)
    elif account.withheld:
        yield _selection_bias_finding(facts, record)
    elif (share := awaited_share(figures)) > TOLERABLE_GAP:
        text = (
            f"{percent(share)} of the cases that should have an outcome have none, and the cost leaves them out. "
            "It is wrong if one kind of outcome is reported sooner or more often."
        )
        yield LiveFinding(urgent, _RECORD_MISSING, text, record)
    elif silent := _account_with_overdue_outcomes(facts):
        text = f"{when(silent)}, none has been for version {silent.model.version}, though cases are old enough."
        yield LiveFinding(urgent, _CHECK_REPORTS, text, record)


def _account_with_overdue_outcomes(facts: Facts) -> Account | None:
    """Find a recent or current account with no reported outcome. Only a label delay can make outcomes overdue."""
    current = [account for account in facts.accounts if account.model.version == facts.model.version]
    latest = [facts.recent, *current] if facts.recent else current
    silent = (account for account in latest if account.withheld in (Withheld.NONE, Withheld.ALL_ASSUMED))
    return next((account for account in silent if account.model.policy.feedback.label_delay), None)


def _selection_bias_finding(facts: Facts, record: str) -> LiveFinding:
    """Advise how to get the outcomes that are missing: record them, assume a label, or explore."""
    account, model = facts.subject, facts.model
    feedback, urgent = model.policy.feedback, facts.is_serving(model.version)
    policy = f"breakeven policy --name {model.name}"
    if account.lacks_approved_outcomes:
        text = (
            f"{_coverage(account)} Those do not stand for the rest. Record the others; or, if no news is good news, "
            "say how long news takes and what silence means:"
        )
        usual = "LABEL" if model.policy.costs.actions else shlex.quote(str(model.classes[model.policy.favourable]))
        command = f"{policy} --label-delay {feedback.label_delay or 'AGE'} --assume {usual} --promote"
        return LiveFinding(urgent, "Account for the missing outcomes.", text, command)
    if feedback.explore is None:
        text = (
            f"{_coverage(account)} A case that is declined never shows what it would have done, so a cost from the "
            "others would be wrong. Approve a few of them at random:"
        )
        return LiveFinding(urgent, "Start exploring.", text, f"{policy} --explore 0.05 --promote")
    text = f"{_coverage(account)} The cost can be told once the cases that are explored have theirs."
    overdue = bool(account.figures["exploration"]["cases"])
    return LiveFinding(urgent and overdue, "The declined cases lack outcomes.", text, record)


def _coverage(account: Account) -> str:
    """Say what share of the cases have an outcome, for the choices with the highest and the lowest share."""
    model, coverage = account.model, account.figures["coverage"].values()
    shares = [(entry["share"], choice) for choice, entry in enumerate(coverage) if entry["share"] is not None]

    def cases(choice: int) -> str:
        if model.policy.costs.two_way:
            return "approved" if choice == model.policy.favourable else "declined"
        return f"decided {named(model, model.choices[choice])}"

    extremes = dict.fromkeys((max(shares), min(shares)))
    parts = (f"{percent(share)} of the cases {cases(choice)}" for share, choice in extremes)
    return f"An outcome is known for {', and '.join(parts)}."


def _performance_findings(facts: Facts) -> Iterator[LiveFinding]:
    """Yield a finding for the canary's and the reported version's worst symptom, with what to do."""
    model, (_, canary) = facts.subject.model, facts.released
    if canary and canary.version != model.version:
        compare = f"breakeven compare --log LOG --name {model.name} --candidate {canary.version}"
        if symptom := worst_symptom([entry for entry in facts.accounts if entry.model.version == canary.version]):
            title = f"Check the canary, version {canary.version}: {symptom.title}."
            yield LiveFinding(True, title, symptom.text, compare)
    if (symptom := worst_symptom([*filter(None, [facts.recent]), facts.subject])) is None:
        return
    if not facts.is_serving(model.version):
        title = f"Under version {model.version}, which is not live now, {symptom.title}."
        yield LiveFinding(False, title, symptom.text)
    elif symptom.unreported:
        yield LiveFinding(True, _CHECK_REPORTS, f"{symptom.text} If they all are, retrain.")
    elif facts.subject.withheld:
        # Retraining refuses such cases, and another finding already says how to fix that.
        yield LiveFinding(True, f"{symptom.title.capitalize()}.", symptom.text)
    else:
        how = " --calibration-only" if model.provenance.imported else ""
        command = f"breakeven retrain --log LOG --name {model.name}{how}"
        yield LiveFinding(True, f"Retrain: {symptom.title}.", symptom.text, command)


def _adverse_impact_findings(facts: Facts) -> Iterator[LiveFinding]:
    """Yield a finding for each audited column in which a group fails the four-fifths rule."""
    version, audits = facts.audit
    for column, audit in audits.items():
        groups = [row["group"] for row in audit["groups"] if row.get("adverse") and row["rows"] >= FEWEST_IN_BIN]
        if groups:
            text = (
                f"Under version {version}, cases of {_quoted_list(groups)} are approved less "
                f"than four fifths as often as those of “{audit['reference']}”, and chance does not explain it."
            )
            yield LiveFinding(facts.is_serving(version), f"Review the impact by {column}.", text)


def _drift_findings(facts: Facts) -> Iterator[LiveFinding]:
    """Yield a note if the latest periods have drifted. It is never urgent, since drift by itself costs nothing."""
    moved: list[tuple[date, PeriodDrift]] = []
    for start, drift in facts.drift.items():
        if drift.figures["enough_rows"]:
            moved = [*moved, (start, drift)] if drift.figures["drifted"] or drift.figures["score"]["drifted"] else []
    if moved and facts.is_serving((last := moved[-1][1]).version):
        text = (
            f"They have since about {in_words(moved[0][0])}, lately in "
            f"{_quoted_list(last.figures['drifted']) or 'the score'}. Expected figures may be off."
        )
        yield LiveFinding(False, "The cases differ from those of training.", text)


def _quoted_list(names: list[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(f"“{name}”" for name in names[:NAMES_SHOWN]) + more
