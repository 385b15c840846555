"""The changes that `policy` is asked to make to a version."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from breakeven.errors import InputError, option
from breakeven.options.terms import Terms

_FEEDBACK = ("label_delay", "assume", "explore")
_RATING = ("points", "odds", "pdo", "grades")
# The options of a `Spec`, other than its `Terms`, that can change without refitting.
REVISABLE = ("reason_codes", "favourable", "audit_reference", *_FEEDBACK, *_RATING, "optional", "field")
# The switches that drop a stored option, with their help.
DROPS = {
    "no_limits": "Drop the stored limits, caps or fixed threshold.",
    "no_label_delay": "Drop the stored label delay, so that every case is mature at once.",
    "no_assume": "Stop assuming a label for approved cases that have no outcome.",
    "no_explore": "Stop approving a random share of the declined cases.",
}

# The control that each option changes on purpose, so that the release check does not object to its loss.
_SUBJECTS = {
    "no_limits": "limits",
    "reason_codes": "reason codes",
    "rules": "rules",
    **dict.fromkeys(("costs", "cost_fp", "cost_fn", "cost_tp", "cost_tn"), "costs"),
    **dict.fromkeys((f"no_{name}" for name in _FEEDBACK), "feedback"),
}


@dataclass(frozen=True)
class Revision:
    """The changes that one run of the `policy` command asks for, parsed from its options."""

    terms: Terms
    changes: dict[str, Any]  # The `REVISABLE` options that were given, with None for a dropped one.
    no_limits: bool
    subjects: set[str]  # The controls that these options change on purpose.


def read_revision(options: Mapping[str, Any]) -> Revision:
    """Parse the options of `policy`. None, an empty list and a switch that is off count as not given."""
    passed = {name: value for name, value in options.items() if not _is_unset(name, value)}
    subjects = {_SUBJECTS[name] for name in passed if name in _SUBJECTS}
    changes = {name: passed.pop(name) for name in REVISABLE if name in passed}
    for name in _FEEDBACK:
        if passed.pop(f"no_{name}", False):
            if name in changes:
                raise InputError(f"give {option(name)} or {option(f'no_{name}')}, not both")
            changes[name] = None
    no_limits, terms = bool(passed.pop("no_limits", False)), Terms(**passed)
    if not (changes or no_limits) and terms == Terms():
        others = ", ".join(map(option, ("costs", "rules", "threshold", "no_limits", "reason_codes", "explore")))
        raise InputError(f"give something to change: a cost, a limit, or one of {others}")
    return Revision(terms, changes, no_limits, subjects)


def _is_unset(name: str, value: Any) -> bool:
    return not value if name.startswith("no_") or isinstance(value, list | tuple) else value is None
