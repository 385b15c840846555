"""Formatting of numbers and phrases for the reports and the command line."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING

from breakeven.evaluation.figures import ActionFigures, Audit, CapFigures, Evaluation, PolicyAnalysis, RulePrice
from breakeven.features.formulas.syntax import hide_identifiers, quoted
from breakeven.features.labels import Label
from breakeven.model.card import read_label
from breakeven.model.provenance import MainReasons, Provenance
from breakeven.phrases import abridged

if TYPE_CHECKING:
    from breakeven.monitoring.live.figures import ReviewEndings

UNDEFINED = "\N{EN DASH}"
MOST_LISTED = 5

# Labels that do not read as a class in a sentence, unless the target's name goes with them.
_BARE_LABEL = re.compile(r"[-+.\d]+|true|false|yes|no|y|n", re.IGNORECASE)


def figure(value: float | None, digits: int = 4) -> str:
    """Format a number to `digits` significant digits, keeping every digit of a large amount, with no exponent.

    >>> [figure(value) for value in (0.25, 1234567.8, -0.000012345, None)][:3]
    ['0.25', '1,234,568', '-0.00001234']
    """
    if value is None:
        return UNDEFINED
    return f"{value:,.0f}" if abs(value) >= 10**digits else f"{Decimal(f'{value + 0.0:.{digits}g}'):,f}"


def fixed(value: float | None, decimals: int = 3) -> str:
    """Format a number with a fixed count of decimals, or as a dash if it is None."""
    return UNDEFINED if value is None else f"{value:z,.{decimals}f}"


def percent(value: float | None) -> str:
    """Format a share as a percentage. One that is close to 0 or 1 is never rounded to 0% or 100%.

    >>> [percent(value) for value in (0.2, 0.00173, 0.99984)]
    ['20.0%', '0.173%', '99.984%']
    """
    if value is None:
        return UNDEFINED
    if 0.999 < value < 1:
        return f"{100 * value:.3f}%"
    return f"{figure(100 * value, 3)}%" if 0 < abs(value) < 0.01 else f"{value:z.1%}"


def between(interval: Sequence[float] | None, show: Callable[[float], str] = figure) -> str:
    """Format an interval as "low to high"."""
    return UNDEFINED if interval is None else f"{show(interval[0])} to {show(interval[1])}"


def cost(value: float | str) -> str:
    """Format a cost, which is a number or a formula, showing `*` as a multiplication sign."""
    if not isinstance(value, str):
        return figure(value, 6)
    return re.sub(r"`[^`]*`|\*\*| *(\*) *", lambda match: " \N{MULTIPLICATION SIGN} " if match[1] else match[0], value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[str], conjunction: str = "and", most: int = MOST_LISTED) -> str:
    """Join items into a phrase, naming at most `most` of them.

    >>> listed("abc"), listed("abc", "or"), listed("abcd", most=2)
    ('a, b and c', 'a, b or c', 'a, b and 2 more')
    """
    if len(items) > most:
        return abridged(items, most, last=f" {conjunction} ")
    *others, last = items
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def label_in_words(label: Label, target: str) -> str:
    """Name a class for use in a sentence.

    >>> [label_in_words(label, "default") for label in ("bad", 1, "Y")]
    ['bad', 'default=1', 'default=Y']
    """
    return f"{target}={label}" if _BARE_LABEL.fullmatch(str(label)) else str(label)


def bin_in_words(label: str) -> str:
    """Turn a scorecard bin's label, as its CSV file has it, into a phrase.

    >>> bin_in_words('in car, "home, new"'), bin_in_words("below 5")
    ('“car” or “home, new”', 'below 5')
    """
    if not label.startswith("in ") or not (levels := read_label(label).levels):
        return label
    return listed([f"“{level}”" for level in levels], "or", len(levels))


def without_identifiers(reason: str, where: str | None) -> str:
    """Hide the identifiers that older versions kept in the `--where` formula of a reason for dropping rows."""
    return re.sub(
        r"(?s)(?<=^where ).*(?= is false$| meets a missing value$)", lambda _: hide_identifiers(where or ""), reason
    )


def p_value(value: float | None) -> str:
    """Format a p-value.

    >>> [p_value(value) for value in (0.25, 0.00123, 1e-9)]
    ['0.250', '0.0012', '<0.0001']
    """
    return "<0.0001" if value is not None and value < 1e-4 else fixed(value, 3 if (value or 0) >= 0.01 else 4)


def shared_cutoff(policy: PolicyAnalysis) -> float | None:
    """Return the cutoff if all cases share one, as with costs that are constant or proportional to an amount."""
    ends = policy.get("threshold_range")
    return ends[0] if ends and ends[0] == ends[1] else policy["threshold"]


def cap_in_words(action: str, cap: CapFigures) -> str:
    worth = cap["worth_of_one_more"]
    more = f"One more would save about {figure(worth, 3)}" if worth else "The costs ask for no more than that"
    return f"At most {percent(cap['share'])} of cases get {action}: those where it saves most. {more}."


def rule_remarks(prices: Mapping[str, RulePrice], training: Provenance) -> dict[str, str]:
    """Return the caution about each rule that has one, such as that it could not be tested."""
    # Booked cases are the ones that no rule stopped, so they cannot show whether a rule fires.
    tested = {} if training.imputed_rows else prices
    return {name: remark for name, price in tested.items() if (remark := _rule_remark(price))} | training.rule_notes


def _rule_remark(rule: RulePrice) -> str | None:
    """Return a caution about a rule that never decides or that overlaps a later rule, or else None."""
    if rule["never_true"]:
        return "never fires: it is true of no test case"
    if rule["hidden_by"]:
        return f"never decides: it is hidden by {' and '.join(rule['hidden_by'])}"
    if rule["saved"] != rule["against_model"]:
        verb = "costs" if rule["against_model"] < 0 else "saves"
        amount = figure(abs(rule["against_model"]))
        return f"{verb} {amount} against the model alone; a later rule covers some of its cases"
    return None


def caps_passed(policy: PolicyAnalysis, metrics: ActionFigures) -> Iterator[str]:
    """Yield a warning for each cap that the test rows pass by more than chance explains."""
    for action, cap in policy.get("max_rate", {}).items():
        rate, spread = metrics["rates"].get(f"{action}_rate"), metrics["rate_intervals"].get(f"{action}_rate")
        if spread and spread[0] > cap["share"]:
            yield (
                f"{percent(rate)} of the test rows get {action} (95% interval {between(spread, percent)}), but its "
                f"cap is {percent(cap['share'])}. The cap was set on the training rows, so plan for more, or lower it."
            )


def unworded_declines(found: MainReasons | None) -> str | None:
    """Say how many test declines have no wording for their main reason, and which codes to add. None if all have."""
    lacking = Counter[tuple[str | None, bool]]()
    for reason in found.reasons if found else ():
        lacking[reason.feature, reason.missing] += 0 if reason.worded else reason.declines
    if found is None or not lacking.total():
        return None
    counted_declines = sum(reason.declines for reason in found.reasons)
    scale = found.declines / counted_declines
    about = "" if found.exact and counted_declines == found.declines else "about "
    codes = [
        name + (f' with when = "missing({quoted(name)})"' if missing else "") + f" ({count * scale:,.0f})"
        for (name, missing), count in (+lacking).most_common()
        if name is not None
    ]
    return (
        f"Of {found.declines:,} test declines, {about}{lacking.total() * scale:,.0f} "
        f"({percent(lacking.total() / counted_declines)}) have no wording for their main reason. "
        + (f"Add a code for {listed(codes, most=10)}." if codes else "No feature counted against those.")
        + ("" if found.exact else " `policy --data FILE` counts them exactly.")
    )


def untested_rules_note(metrics: Evaluation, rule_notes: Mapping[str, str]) -> str | None:
    """Name the rules that are served but are in no test figure, if there are any."""
    if not (names := [f"“{name}”" for name in rule_notes if name not in metrics.get("rules", {})]):
        return None
    return (
        f"These figures are not those of the whole policy: they leave out {listed(names)}, which could not be tested."
    )


def inferred_note(analysis: PolicyAnalysis) -> str | None:
    """Say what rests on real outcomes in a version that was retrained on booked loans. None for any other."""
    if "inferred_rows" not in analysis:
        return None
    return (
        "The test figures are of booked cases only, and rest on real outcomes. The limits, the costs by cutoff and "
        f"any audit are for all cases: {analysis['inferred_rows']:,} of the "
        f"{analysis['rows']:,} rows behind them were not approved, and have inferred outcomes."
    )


def review_notes(reviews: "ReviewEndings | None") -> Iterator[str]:
    """Yield what the known cost leaves out of the reviews that have ended."""
    if reviews and reviews["missed"]:
        yield (
            f"{counted(reviews['missed'], 'review')} ended in approval and went bad, at a loss of "
            f"{figure(reviews['missed_cost'])}. The known cost counts {figure(reviews['missed_charged'])} in its "
            "place, by your formula for a review."
        )
    if reviews and reviews["unpriced_least_cost"]:
        yield (
            f"{counted(reviews['unpriced'], 'review')} ended in a decline with no outcome, at a cost of at least "
            f"{figure(reviews['unpriced_least_cost'])}, which the known cost leaves out."
        )


def audit_notes(column: str, audit: Audit, choices: Sequence[object]) -> Iterator[str]:
    """Yield the sentences under an audit's table, omitting what the version's format did not store."""
    if audit["reference"] is not None:
        yield (
            f"The favourable choice is taken to be “{choices[audit['favourable_choice']]}”; --favourable sets another. "
            f"The impact ratio is a group's share of it over that of the reference group, “{audit['reference']}”."
        )
    if "significance_level" in audit:
        yield (
            "A group is marked adverse where it fails the four-fifths test, with a ratio under 0.8, and chance does "
            f"not explain the gap: Fisher's exact test gives p under {figure(audit['significance_level'], 2)}, "
            "which allows for the number of groups. An unmarked group may be too small to tell."
        )
    if proxies := audit.get("proxies"):
        named = ", ".join(f"{proxy['feature']} ({proxy['cramers_v']:.2f})" for proxy in proxies)
        yield f"The features that best stand in for {column}, by Cramér's V from 0 to 1: {named}."
    elif proxies is not None:
        yield f"No feature alone stands in for {column}, though several together might."
