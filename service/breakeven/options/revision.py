"""What `policy` is asked to change in a version."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from breakeven.errors import InputError, option
from breakeven.options.terms import Terms

_FEEDBACK = ("label_delay", "assume", "explore")
# The options of a `Spec`, beside its terms, that need no refit.
REVISABLE = ("reason_codes", "favourable", "audit_reference", *_FEEDBACK, "points", "odds", "pdo", "grades", "optional")
# The switches that drop a stored option, with their help.
DROPS = {
    "no_limits": "Drop the stored limits, caps or fixed threshold.",
    "no_label_delay": "Take outcomes to be known at once.",
    "no_assume": "Assume no outcome.",
    "no_explore": "Stop exploring.",
}

# Whoever gives one of these options has asked to lose what the guard of a release calls its subject.
_SUBJECTS = {
    "no_limits": "limits",
    "reason_codes": "reason codes",
    "rules": "rules",
    **dict.fromkeys(("costs", "cost_fp", "cost_fn", "cost_tp", "cost_tn"), "costs"),
    **dict.fromkeys((f"no_{name}" for name in _FEEDBACK), "feedback"),
}


@dataclass(frozen=True)
class Revision:
    """`changes` holds those of `REVISABLE` that were given, with None for one that is dropped."""

    terms: Terms
    changes: dict[str, Any]
    no_limits: bool
    subjects: set[str]


def read_revision(options: Mapping[str, Any]) -> Revision:
    """None, an empty list and a switch that is off are the same as leaving an option out."""
    given = {name: value for name, value in options.items() if not _left_out(name, value)}
    subjects = {_SUBJECTS[name] for name in given if name in _SUBJECTS}
    changes = {name: given.pop(name) for name in REVISABLE if name in given}
    for name in _FEEDBACK:
        if given.pop(f"no_{name}", False):
            if name in changes:
                raise InputError(f"give {option(name)} or {option(f'no_{name}')}, not both")
            changes[name] = None
    no_limits, terms = bool(given.pop("no_limits", False)), Terms(**given)
    if not (changes or no_limits) and terms == Terms():
        others = ", ".join(map(option, ("costs", "rules", "threshold", "no_limits", "reason_codes", "explore")))
        raise InputError(f"give something to change: a cost, a limit, or one of {others}")
    return Revision(terms, changes, no_limits, subjects)


def _left_out(name: str, value: Any) -> bool:
    return not value if name.startswith("no_") or isinstance(value, list | tuple) else value is None
