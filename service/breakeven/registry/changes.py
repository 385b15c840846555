"""Compare two versions, and find the changes that would break callers, drop a control or harm a group."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Literal

from breakeven.errors import InputError, RowError, option
from breakeven.features.formulas.syntax import Formula, parse
from breakeven.features.text import fold
from breakeven.model.model import Model
from breakeven.policies.audited import Audited
from breakeven.policies.feedback import feedback_options
from breakeven.policies.policy import ReasonCode
from breakeven.policies.rules import Rule

Harm = Literal["breaks callers", "drops a control", "adverse impact"]
BREAKS: Harm = "breaks callers"
DROPS: Harm = "drops a control"
# The subject that each reply field reports on. A request to drop the subject also allows dropping the field.
_SUBJECT_OF_FIELD = {"rule": "rules", "rule_text": "rules", "explored": "feedback", "costs_decided": "costs"}


@dataclass(frozen=True)
class Change:
    """One difference between two versions, in a `subject` such as `limits`. One with a `harm` blocks a release."""

    subject: str
    text: str
    harm: Harm | None = None

    def __str__(self) -> str:
        return f"{self.subject}: {self.text}"


@dataclass(frozen=True)
class _FormulaSetting:
    """A setting whose `text` quotes formulas. It is compared in full, but shown with the formulas shortened."""

    text: str
    formulas: tuple[Formula, ...]

    @classmethod
    def of(cls, text: str, parts: Iterable[object]) -> "_FormulaSetting":
        """Build the setting, parsing each string among `parts` as a formula."""
        return cls(text, tuple(parse(part) for part in parts if isinstance(part, str)))

    def __str__(self) -> str:
        shown = self.text
        # The longest first, since one formula may contain another.
        for formula in sorted(self.formulas, key=lambda formula: -len(formula.text)):
            shown = shown.replace(formula.text, formula.shortened())
        return shown

    def hidden_values(self) -> set[object]:
        """Return the formulas' literal values that the shortened text leaves out."""
        hidden: set[object] = set()
        for formula in self.formulas:
            source, shown = formula.text.encode(), formula.shortened().encode()
            for step, span in zip(formula.steps, formula.spans, strict=True):
                if step.value is not None and source[span] not in shown:
                    hidden.update(step.value if isinstance(step.value, tuple) else [step.value])
        return hidden


def changes(old: Model, new: Model) -> list[Change]:
    """List the differences between two versions, the harmful ones first."""
    finders = _request_changes, _reply_changes, _control_changes, _impact_changes, _decision_changes
    return sorted((change for find in finders for change in find(old, new)), key=lambda change: change.harm is None)


def refuse_harm(diff: Iterable[Change], model: Model, live: int, share: float, asked: Collection[str]) -> None:
    """Raise `InputError` if any change is harmful, except in subjects that the caller explicitly `asked` to drop."""
    if lines := "".join(f"\n  {c.harm}: {c}" for c in diff if c.harm and c.subject not in asked):
        share_flag = f" --share {share:g}" if share < 1 else ""
        retry = f"breakeven promote --name {model.name} --version {model.version}{share_flag}"
        raise InputError(
            f"{model.name} version {model.version} is stored but not released, and version {live} stays live:{lines}\n"
            f"To release it all the same, give {option('force')}, as in: {retry} --force"
        )


def _request_changes(old: Model, new: Model) -> Iterator[Change]:
    """Yield the changes to a request's fields, marking those that would break callers."""
    before, after = old.request.kinds, new.request.kinds
    for name, kind in after.items():
        if name not in before:
            yield Change("fields", f"requests must hold the new field {name}", BREAKS)
        elif kind != before[name]:
            yield Change("fields", f"{name} is a {kind}, where it was a {before[name]}", BREAKS)
        elif not _takes_null(new, name) and _takes_null(old, name):
            in_costs = name in new.policy.costs.columns
            why = "sets the costs" if in_costs else "is not optional, and the data always had it"
            yield Change("fields", f"{name} {why}, so it may not be null", BREAKS)
    if nullable := [name for name in after if name in old.request.non_null and name not in new.request.non_null]:
        yield Change("fields", f"these may now be null: {_join(nullable)}")
    extra = (name for name in new.request.omissible if name not in (*before, *old.request.omissible))
    if added := [name for name in extra if name not in old.context.roles]:
        yield Change("fields", f"requests may hold {_join(added)}; where one is left out, formulas read it as missing")
    if new.fetched and not old.fetched:
        yield Change("history", "it reads windows or lists, so only a server with --log serves it")
    if unread := [name for name in before if name not in (*after, *new.request.omissible)]:
        yield Change("fields", f"these are not read: {_join(unread)}")
    if (id_field := new.request.identifier) != old.request.identifier:
        harm = BREAKS if old.schema.identifier and old.request.identifier not in new.request.id_fields else None
        yield Change("fields", f"a row's id is read from {id_field}, and not from {old.request.identifier}", harm)


def _takes_null(model: Model, field: str) -> bool:
    """Return whether the model accepts a null in a field. A required field does only if the null triggers a rule."""
    required = field in model.request.non_null
    if not model.policy.columns:
        return not required
    try:
        # The example may match a rule anyway, so compare it with and without the null.
        example = model.example(windows=True)
        usual, with_null = model.decide(model.encode([example, example | {field: None}])).rules
    except RowError:
        return False
    return not required or usual != with_null


def _reply_changes(old: Model, new: Model) -> Iterator[Change]:
    """Yield the changes to a reply's labels and fields, marking those that would break callers."""
    # Compare by repr, since in Python True equals 1.
    before, after = ({repr(choice) for choice in model.choices} for model in (old, new))
    if before != after:
        what = "actions" if new.policy.costs.actions else "labels"
        yield Change(what, f"it answers {_join(new.choices)}, in place of {_join(old.choices)}", BREAKS)
    elif len(new.classes) == len(old.classes) == 2 and new.classes[1] != old.classes[1]:
        yield Change("labels", f"its probability is of {new.classes[1]}, and not of {old.classes[1]}", BREAKS)
    elif set(new.classes) != set(old.classes):
        yield Change("labels", f"its classes are {_join(new.classes)}, in place of {_join(old.classes)}", BREAKS)
    before, after = ({field.name for field in model.fields[True, True]} for model in (old, new))
    for name in sorted(before - after):
        yield Change(_SUBJECT_OF_FIELD.get(name, "reply"), f"predictions lose {name}", BREAKS)
    yield from (Change("reply", f"predictions gain {name}") for name in sorted(after - before))


def _control_changes(old: Model, new: Model) -> Iterator[Change]:
    """Yield the changes to rules, limits, audits and other controls, marking those that drop one."""
    before, after = _controls_of(old), _controls_of(new)
    for subject in ("reason codes", "monotone"):
        # A feature that has gone needs neither.
        before[subject] = {name: value for name, value in before[subject].items() if name in new.schema.names}
    for subject, settings in before.items():
        if lost := [name for name in settings if name not in after[subject]]:
            yield Change(subject, f"none for {_join(lost)}", DROPS)
        yield from _setting_changes(subject, settings, after[subject])
    if old.policy.reason_codes and not new.policy.reason_codes and not before["reason codes"]:
        yield Change("reason codes", "it has none", DROPS)
    if (overrun := new.provenance.overrun) and overrun != old.provenance.overrun:
        yield Change("caps", f"the rules overrun a cap: {overrun}", DROPS)
    old_order = [name for name in before["rules"] if name in after["rules"]]
    new_order = [name for name in after["rules"] if name in before["rules"]]
    if old_order != new_order:
        yield Change("rules", f"they are tried in the order {_join(new_order)}, in place of {_join(old_order)}")


def _impact_changes(old: Model, new: Model) -> Iterator[Change]:
    """Yield each group that the new version's audit marks as adverse, and the old one's did not."""
    before = _adverse_groups(old)
    for (column, group), impact in _adverse_groups(new).items():
        if (column, group) not in before:
            yield Change("audit", f"{column} {group} is newly marked adverse, with {impact}", "adverse impact")


def _adverse_groups(model: Model) -> dict[tuple[str, str], str]:
    """Describe the impact ratio of each adverse group, by column and group."""
    audits = model.evaluation["audit"] if model.evidence.test.audits else {}
    return {
        (name, group["group"]): f"an impact ratio of {group['adverse_impact_ratio']:.2f} against {audit['reference']}"
        for name, audit in audits.items()
        for group in audit["groups"]
        if group["adverse"]
    }


def _controls_of(model: Model) -> dict[str, Mapping[str, object]]:
    """Return the settings of a model's controls, by subject. To guard another control, add it here."""
    policy, spec = model.policy, model.provenance.spec
    codes: dict[str, list[ReasonCode]] = {}
    for code in policy.reason_codes:
        for feature in code.features:
            codes.setdefault(feature, []).append(code)
    feedback: dict[str, object] = dict(feedback_options(policy.feedback, model.classes))
    if isinstance(explore := feedback["explore"], str):
        feedback["explore"] = _FormulaSetting.of(explore, [explore])
    names = {fold(name): name for name in model.schema.names}
    return {
        "audit": {column: _describe_audit(policy.audited(column)) for column in model.evidence.test.audits},
        "reason codes": {feature: _describe_reason_codes(listed) for feature, listed in codes.items()},
        "monotone": {
            names.get(fold(name), name): way for way in ("increasing", "decreasing") for name in getattr(spec, way)
        },
        "limits": policy.limits.bounds() | {f"max_rate {model.choices[cap.action]}": cap.share for cap in policy.caps},
        "rules": {rule.name: _describe_rule(rule) for rule in policy.rules},
        "feedback": {name: value for name, value in feedback.items() if value is not None},
    }


def _decision_changes(old: Model, new: Model) -> Iterator[Change]:
    """Yield the changes in how a version decides, such as its classifier, costs or threshold. None is harmful."""
    before, after = _decision_settings(old), _decision_settings(new)
    return (Change(key, _describe_change(before[key], after[key])) for key in before if before[key] != after[key])


def _decision_settings(model: Model) -> dict[str, object]:
    policy, data = model.policy, model.provenance.data
    return {
        "classifier": model.provenance.chosen,
        "data": f"{data.rows:,} rows with the hash {data.sha256[:8]}",
        "costs": _FormulaSetting.of(_format_dict(policy.costs.describe(model.classes)), chain(*policy.costs.cells)),
        "favourable choice": model.choices[policy.favourable],
        "scale": _format_dict(vars(policy.rating.scale)) if policy.rating.scale else "none",
        "grades": _format_dict({grade.name: grade.up_to for grade in policy.rating.grades}) or "none",
        "threshold": "none shared" if policy.threshold is None else f"{policy.threshold:.6g}",
        "approval rate": _approval_rate(model),
    }


def _approval_rate(model: Model) -> str:
    """The share of the applicants that get the favourable choice, as in the table of cutoffs."""
    if len(model.classes) > 2:
        return "none"
    scores, policy = model.applicants, model.policy
    share = scores.weights @ (policy.decide_on(scores).actions == policy.favourable) / scores.weights.sum()
    return f"{share:.1%} before the rules that could not be tested" if policy.untested_rules(scores) else f"{share:.1%}"


def _setting_changes(subject: str, before: Mapping[str, object], after: Mapping[str, object]) -> Iterator[Change]:
    """Yield the settings of one control that are new or have changed."""
    for name, setting in after.items():
        if name not in before:
            yield Change(subject, f"{name} gains: {setting}")
        elif setting != before[name]:
            # Reversing a monotone constraint breaks the original one.
            harm = DROPS if subject == "monotone" else None
            yield Change(subject, f"{name}: {_describe_change(before[name], setting)}", harm)


def _describe_change(before: object, after: object) -> str:
    """Describe how a setting changes. Hidden values are counted, since a hash of a few could be guessed back."""
    if not (isinstance(before, _FormulaSetting) and isinstance(after, _FormulaSetting)):
        return f"{before} becomes {after}"
    old, new = before.hidden_values(), after.hidden_values()
    hidden = f"{len(new - old):,} added and {len(old - new):,} removed" if old != new else "the same ones, rearranged"
    if str(before) == str(after):
        return f"{after} (only hidden values change: {hidden})"
    return f"{before} becomes {after}" if old == new else f"{before} becomes {after} (hidden values: {hidden})"


def _describe_rule(rule: Rule) -> _FormulaSetting:
    saying = f', saying "{rule.text}"' if rule.text else ""
    return _FormulaSetting.of(f"{rule.then} when {rule.when}{saying}", [rule.when])


def _describe_reason_codes(codes: list[ReasonCode]) -> _FormulaSetting:
    texts = (f'{code.code} "{code.text}"' + (f" when {code.when}" if code.when else "") for code in codes)
    return _FormulaSetting.of(_join(texts), (code.when for code in codes if code.when))


def _describe_audit(audited: Audited) -> str:
    return f"{_join(audited.bands) or 'each value'}, against {audited.reference or 'the most favoured'}"


def _format_dict(values: Mapping[str, object]) -> str:
    return _join(
        f"{key} ({_format_dict(v)})" if isinstance(v, dict) else f"{key} {v}" for key, v in values.items() if v
    )


def _join(names: Iterable[object]) -> str:
    return ", ".join(map(str, names))
