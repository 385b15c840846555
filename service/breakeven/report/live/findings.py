"""Whether anything needs doing, in plain words."""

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
    """One that is not `urgent` is only to be known."""

    urgent: bool
    title: str
    text: str
    command: str = ""

    @property
    def doubts_the_cost(self) -> bool:
        return self.title in (_CHECK_REPORTS, _RECORD_MISSING)


def findings(facts: Facts) -> list[LiveFinding]:
    """The urgent ones first."""
    if not facts.steps:
        return []
    found = [*_outcomes(facts), *_performance(facts), *_adverse(facts), *_drifted(facts)]
    distinct = {finding.title: finding for finding in found}
    return sorted(distinct.values(), key=lambda finding: not finding.urgent)


def _outcomes(facts: Facts) -> Iterator[LiveFinding]:
    """Why the cost is withheld or in doubt, and the way out."""
    account, model = facts.subject, facts.model
    figures, delay, urgent = account.figures, model.policy.feedback.label_delay, facts.serves(model.version)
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
        yield LiveFinding(False, "None of the cases turned away has been explored yet.", text)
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
        yield _selective(facts, record)
    elif (share := awaited_share(figures)) > TOLERABLE_GAP:
        text = (
            f"{percent(share)} of the cases that should have an outcome have none, and the cost leaves them out. "
            "It is wrong if one kind of outcome is reported sooner or more often."
        )
        yield LiveFinding(urgent, _RECORD_MISSING, text, record)
    elif silent := _gone_silent(facts):
        text = f"{when(silent)}, none has been for version {silent.model.version}, though cases are old enough."
        yield LiveFinding(urgent, _CHECK_REPORTS, text, record)


def _gone_silent(facts: Facts) -> Account | None:
    """Without a label delay, nothing says that an outcome is overdue."""
    latest = [
        *filter(None, [facts.recent]),
        *(own for own in facts.accounts if own.model.version == facts.model.version),
    ]
    silent = (own for own in latest if own.withheld in (Withheld.NONE, Withheld.ALL_ASSUMED))
    return next((own for own in silent if own.model.policy.feedback.label_delay), None)


def _selective(facts: Facts, record: str) -> LiveFinding:
    account, model = facts.subject, facts.model
    feedback, urgent = model.policy.feedback, facts.serves(model.version)
    policy = f"breakeven policy --name {model.name}"
    if account.lacks_let_through:
        text = (
            f"{_coverage(account)} Those do not stand for the rest. Record the others; or, if no news is good news, "
            "say how long news takes and what silence means:"
        )
        usual = "LABEL" if model.policy.costs.actions else shlex.quote(str(model.classes[model.policy.favourable]))
        command = f"{policy} --label-delay {feedback.label_delay or 'AGE'} --assume {usual} --promote"
        return LiveFinding(urgent, "Account for the missing outcomes.", text, command)
    if feedback.explore is None:
        text = (
            f"{_coverage(account)} A case that is turned away never shows what it would have done, so a cost from the "
            "others would be wrong. Let a few of them through at random:"
        )
        return LiveFinding(urgent, "Start exploring.", text, f"{policy} --explore 0.05 --promote")
    text = f"{_coverage(account)} The cost can be told once the cases that are explored have theirs."
    overdue = bool(account.figures["exploration"]["cases"])
    return LiveFinding(urgent and overdue, "The cases turned away lack outcomes.", text, record)


def _coverage(account: Account) -> str:
    model, coverage = account.model, account.figures["coverage"].values()
    shares = [(own["share"], at) for at, own in enumerate(coverage) if own["share"] is not None]

    def cases(at: int) -> str:
        if model.policy.costs.two_way:
            return "let through" if at == model.policy.favourable else "turned away"
        return f"decided {named(model, model.choices[at])}"

    parts = (f"{percent(share)} of the cases {cases(at)}" for share, at in dict.fromkeys((max(shares), min(shares))))
    return f"An outcome is known for {', and '.join(parts)}."


def _performance(facts: Facts) -> Iterator[LiveFinding]:
    model, (_, canary) = facts.subject.model, facts.released
    if canary and canary.version != model.version:
        compare = f"breakeven compare --log LOG --name {model.name} --candidate {canary.version}"
        if found := worst_symptom([own for own in facts.accounts if own.model.version == canary.version]):
            yield LiveFinding(True, f"Check the canary, version {canary.version}: {found.title}.", found.text, compare)
    if (found := worst_symptom([*filter(None, [facts.recent]), facts.subject])) is None:
        return
    if not facts.serves(model.version):
        yield LiveFinding(False, f"Under version {model.version}, which is not live now, {found.title}.", found.text)
    elif found.unreported:
        yield LiveFinding(True, _CHECK_REPORTS, f"{found.text} If they all are, retrain.")
    elif facts.subject.withheld:
        # Retraining refuses such cases, and the way out of that is a finding already.
        yield LiveFinding(True, f"{found.title.capitalize()}.", found.text)
    else:
        how = " --calibration-only" if model.provenance.imported else ""
        command = f"breakeven retrain --log LOG --name {model.name}{how}"
        yield LiveFinding(True, f"Retrain: {found.title}.", found.text, command)


def _adverse(facts: Facts) -> Iterator[LiveFinding]:
    version, audits = facts.audit
    for column, audit in audits.items():
        groups = [own for own in audit["groups"] if own.get("adverse") and own["rows"] >= FEWEST_IN_BIN]
        if groups:
            text = (
                f"Under version {version}, cases of {_listed([own['group'] for own in groups])} are let through less "
                f"than four fifths as often as those of “{audit['reference']}”, and chance does not explain it."
            )
            yield LiveFinding(facts.serves(version), f"Review the impact by {column}.", text)


def _drifted(facts: Facts) -> Iterator[LiveFinding]:
    """Drift alone costs nothing, so it is never urgent."""
    moved: list[tuple[date, PeriodDrift]] = []
    for start, own in facts.drift.items():
        if own.figures["enough_rows"]:
            moved = [*moved, (start, own)] if own.figures["drifted"] or own.figures["score"]["drifted"] else []
    if moved and facts.serves((last := moved[-1][1]).version):
        text = (
            f"They have since about {in_words(moved[0][0])}, lately in "
            f"{_listed(last.figures['drifted']) or 'the score'}. Expected figures may be off."
        )
        yield LiveFinding(False, "The cases differ from those of training.", text)


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(f"“{name}”" for name in names[:NAMES_SHOWN]) + more
