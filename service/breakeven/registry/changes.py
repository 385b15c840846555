"""What callers and controls would meet if one version took another's place."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Literal

from breakeven.errors import InputError, RowError, option
from breakeven.features.formulas.syntax import Formula, parse
from breakeven.features.text import fold
from breakeven.model.model import Model
from breakeven.policies.audited import Audited
from breakeven.policies.feedback import options_of
from breakeven.policies.policy import ReasonCode
from breakeven.policies.rules import Rule

Harm = Literal["breaks callers", "drops a control"]
BREAKS: Harm = "breaks callers"
DROPS: Harm = "drops a control"
# Whoever asks to drop one of these subjects asks to drop the fields that report on it.
_COMES_WITH = {"rule": "rules", "rule_text": "rules", "explored": "feedback", "costs_decided": "costs"}


@dataclass(frozen=True)
class Change:
    """`subject` is what it concerns, such as `fields` or `limits`. One with a `harm` stops a release."""

    subject: str
    text: str
    harm: Harm | None = None

    def __str__(self) -> str:
        return f"{self.subject}: {self.text}"


@dataclass(frozen=True)
class _WithFormulas:
    """A setting whose `text` quotes formulas. It is compared whole, but shown without the values that they hide."""

    text: str
    formulas: tuple[Formula, ...]

    @classmethod
    def of(cls, text: str, parts: Iterable[object]) -> "_WithFormulas":
        """Those of `parts` that are text are formulas."""
        return cls(text, tuple(parse(part) for part in parts if isinstance(part, str)))

    def __str__(self) -> str:
        shown = self.text
        # The longest first, since one formula may contain another.
        for formula in sorted(self.formulas, key=lambda formula: -len(formula.text)):
            shown = shown.replace(formula.text, formula.shortened())
        return shown

    def hidden_values(self) -> set[object]:
        hidden: set[object] = set()
        for formula in self.formulas:
            source, shown = formula.text.encode(), formula.shortened().encode()
            for step, span in zip(formula.steps, formula.spans, strict=True):
                if step.value is not None and source[span] not in shown:
                    hidden.update(step.value if isinstance(step.value, tuple) else [step.value])
        return hidden


def changes(old: Model, new: Model) -> list[Change]:
    """Those that do harm are first."""
    found = [*_requests(old, new), *_replies(old, new), *_controls(old, new), *_decisions(old, new)]
    return sorted(found, key=lambda change: change.harm is None)


def refuse_harm(found: Iterable[Change], model: Model, live: int, share: float, asked: Collection[str]) -> None:
    """The subjects in `asked` are controls that the caller has asked, in so many words, to drop."""
    if lines := "".join(f"\n  {each.harm}: {each}" for each in found if each.harm and each.subject not in asked):
        again = f"breakeven promote --name {model.name} --version {model.version}" + f" --share {share:g}" * (share < 1)
        raise InputError(
            f"{model.name} version {model.version} is stored but not released, and version {live} stays live:{lines}\n"
            f"To release it all the same, give {option('force')}, as in: {again} --force"
        )


def _requests(old: Model, new: Model) -> Iterator[Change]:
    before, after = old.request.kinds, new.request.kinds
    for name, kind in after.items():
        if name not in before:
            yield Change("fields", f"requests must hold the new field {name}", BREAKS)
        elif kind != before[name]:
            yield Change("fields", f"{name} is a {kind}, where it was a {before[name]}", BREAKS)
        elif not _takes_null(new, name) and _takes_null(old, name):
            why = (
                "sets the costs" if name in new.policy.costs.columns else "is not optional, and the data always had it"
            )
            yield Change("fields", f"{name} {why}, so it may not be null", BREAKS)
    if freed := [name for name in after if name in old.request.non_null and name not in new.request.non_null]:
        yield Change("fields", f"these may now be null: {_listed(freed)}")
    if unread := [name for name in before if name not in after]:
        yield Change("fields", f"these are not read: {_listed(unread)}")
    if (own := new.request.identifier) != old.request.identifier:
        harm = BREAKS if old.schema.identifier else None
        yield Change("fields", f"a row's id is read from {own}, and not from {old.request.identifier}", harm)


def _takes_null(model: Model, field: str) -> bool:
    """In a required field, only if the null itself brings a rule into play: the example may meet one anyway."""
    required = field in model.request.non_null
    if not model.policy.columns:
        return not required
    try:
        usual, with_null = model.decide(model.encode([model.example(), model.example() | {field: None}])).rules
    except RowError:
        return False
    return not required or usual != with_null


def _replies(old: Model, new: Model) -> Iterator[Change]:
    # By their text too, since to Python True is 1.
    before, after = ({repr(choice) for choice in model.choices} for model in (old, new))
    if before != after:
        what = "actions" if new.policy.costs.actions else "labels"
        yield Change(what, f"it answers {_listed(new.choices)}, in place of {_listed(old.choices)}", BREAKS)
    elif len(new.classes) == len(old.classes) == 2 and new.classes[1] != old.classes[1]:
        yield Change("labels", f"its probability is of {new.classes[1]}, and not of {old.classes[1]}", BREAKS)
    elif set(new.classes) != set(old.classes):
        yield Change("labels", f"its classes are {_listed(new.classes)}, in place of {_listed(old.classes)}", BREAKS)
    before, after = ({field.name for field in model.fields[True, True]} for model in (old, new))
    yield from (
        Change(_COMES_WITH.get(name, "reply"), f"predictions lose {name}", BREAKS) for name in sorted(before - after)
    )
    yield from (Change("reply", f"predictions gain {name}") for name in sorted(after - before))


def _controls(old: Model, new: Model) -> Iterator[Change]:
    before, after = _controls_of(old), _controls_of(new)
    for subject in ("reason codes", "monotone"):
        # A feature that has gone needs neither.
        before[subject] = {name: value for name, value in before[subject].items() if name in new.schema.names}
    for subject, settings in before.items():
        if lost := [name for name in settings if name not in after[subject]]:
            yield Change(subject, f"none for {_listed(lost)}", DROPS)
        yield from _differences(subject, settings, after[subject])
    if old.policy.reason_codes and not new.policy.reason_codes and not before["reason codes"]:
        yield Change("reason codes", "it has none", DROPS)
    old_order = [name for name in before["rules"] if name in after["rules"]]
    new_order = [name for name in after["rules"] if name in before["rules"]]
    if old_order != new_order:
        yield Change("rules", f"they are tried in the order {_listed(new_order)}, in place of {_listed(old_order)}")


def _controls_of(model: Model) -> dict[str, Mapping[str, object]]:
    """By subject, each control's setting. To guard another, add it here."""
    policy, spec = model.policy, model.provenance.spec
    codes: dict[str, list[ReasonCode]] = {}
    for code in policy.reason_codes:
        for feature in code.features:
            codes.setdefault(feature, []).append(code)
    feedback: dict[str, object] = dict(options_of(policy.feedback, model.classes))
    if isinstance(explore := feedback["explore"], str):
        feedback["explore"] = _WithFormulas.of(explore, [explore])
    names = {fold(name): name for name in model.schema.names}
    return {
        "audit": {column: _audit_setting(policy.audited(column)) for column in model.evidence.test.audits},
        "reason codes": {feature: _codes_setting(listed) for feature, listed in codes.items()},
        "monotone": {
            names.get(fold(name), name): way for way in ("increasing", "decreasing") for name in getattr(spec, way)
        },
        "limits": policy.limits.bounds() | {f"max_rate {model.choices[cap.action]}": cap.share for cap in policy.caps},
        "rules": {rule.name: _rule_setting(rule) for rule in policy.rules},
        "feedback": {name: value for name, value in feedback.items() if value is not None},
    }


def _decisions(old: Model, new: Model) -> Iterator[Change]:
    before, after = (
        {
            "classifier": model.provenance.chosen,
            "data": f"{model.provenance.data.rows:,} rows with the hash {model.provenance.data.sha256[:8]}",
            "costs": _WithFormulas.of(
                _written(model.policy.costs.describe(model.classes)), chain.from_iterable(model.policy.costs.cells)
            ),
            "favourable choice": model.choices[model.policy.favourable],
            "scale": _written(vars(model.policy.rating.scale)) if model.policy.rating.scale else "none",
            "grades": _written({grade.name: grade.up_to for grade in model.policy.rating.grades}) or "none",
            "threshold": "none shared" if model.policy.threshold is None else f"{model.policy.threshold:.6g}",
        }
        for model in (old, new)
    )
    return (Change(key, _becomes(before[key], after[key])) for key in before if before[key] != after[key])


def _differences(subject: str, before: Mapping[str, object], after: Mapping[str, object]) -> Iterator[Change]:
    for name, setting in after.items():
        if name not in before:
            yield Change(subject, f"{name} gains: {setting}")
        elif setting != before[name]:
            # The other way round, a constraint is not kept but broken.
            harm = DROPS if subject == "monotone" else None
            yield Change(subject, f"{name}: {_becomes(before[name], setting)}", harm)


def _becomes(before: object, after: object) -> str:
    """Describe how a setting changes. Hidden values are counted, since a hash of a few could be guessed back."""
    if not (isinstance(before, _WithFormulas) and isinstance(after, _WithFormulas)):
        return f"{before} becomes {after}"
    old, new = before.hidden_values(), after.hidden_values()
    hidden = f"{len(new - old):,} added and {len(old - new):,} removed" if old != new else "the same ones, rearranged"
    if str(before) == str(after):
        return f"{after} (only hidden values change: {hidden})"
    return f"{before} becomes {after}" + f" (hidden values: {hidden})" * (old != new)


def _rule_setting(rule: Rule) -> _WithFormulas:
    return _WithFormulas.of(f"{rule.then} when {rule.when}" + f', saying "{rule.text}"' * bool(rule.text), [rule.when])


def _codes_setting(codes: list[ReasonCode]) -> _WithFormulas:
    texts = (f'{code.code} "{code.text}"' + f" when {code.when}" * bool(code.when) for code in codes)
    return _WithFormulas.of(_listed(texts), (code.when for code in codes if code.when))


def _audit_setting(audited: Audited) -> str:
    return f"{_listed(audited.bands) or 'each value'}, against {audited.reference or 'the most favoured'}"


def _written(costs: Mapping[str, object]) -> str:
    return _listed(f"{key} ({_written(v)})" if isinstance(v, dict) else f"{key} {v}" for key, v in costs.items() if v)


def _listed(names: Iterable[object]) -> str:
    return ", ".join(map(str, names))
