"""What a version's test figures cannot say of its rules."""

from dataclasses import replace

from breakeven.features.formulas.syntax import Listed
from breakeven.model.model import Model


def with_rule_notes(model: Model) -> Model:
    """Record a note for each rule that reads a list, or a column that is not stored with the test scores."""
    policy, notes = model.policy, {}
    untested, capped = policy.untested_rules(model.evidence.test), {cap.action for cap in policy.caps}
    # A version that was retrained on a log has no table to read again.
    from_log = model.provenance.tested_from is not None
    pricing = "`breakeven compare --log`, against the version without it," if from_log else "`policy --data FILE`"
    for rule in policy.rules:
        if rule in untested:
            notes[rule.name] = "has no test price and is in no test figure, since the test scores lack what it reads"
            if rule.action in capped:
                notes[rule.name] += f". Its cases come on top of the cap on {rule.then}, and may overrun it"
            elif policy.limits.bounds():
                notes[rule.name] += ". The cutoff was held to the limits without it, so they may not hold"
            notes[rule.name] += f". {pricing} prices it"
        elif any(isinstance(fetch, Listed) for fetch in rule.condition.fetched.values()):
            notes[rule.name] = "cannot be tested, since a list counts as empty in the test figures"
    return replace(model, provenance=replace(model.provenance, rule_notes=notes))
