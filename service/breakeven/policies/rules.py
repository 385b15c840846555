"""Rules, which decide a row before the costs do: `[rules.NAME]` tables, of which the first that is true decides."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from breakeven.errors import InputError, option
from breakeven.features.formulas.checking import Finder, read_condition
from breakeven.features.formulas.syntax import Formula, parse
from breakeven.features.labels import Label
from breakeven.features.text import fold
from breakeven.options.toml import Table

MOST_RULES, LONGEST_NAME = 200, 100
PROBABILITY = "probability"

# From a label or an action as it was typed, its place among the choices.
Chooser = Callable[[Label], int | None]


@dataclass(frozen=True)
class Rule:
    """`action` is the place of `then` among the policy's choices."""

    name: str
    when: str
    then: str
    action: int
    text: str | None = None

    @cached_property
    def condition(self) -> Formula:
        return parse(self.when)


def read_rules(document: Table, choices: Sequence[Label], choose: Chooser, find: Finder) -> tuple[Rule, ...]:
    tables = document.get("rules", {})
    if set(document) - {"rules"} or not isinstance(tables, Mapping):
        raise InputError(f"{option('rules')} must hold [rules.NAME] tables, and nothing else")
    if len(tables) > MOST_RULES:
        raise InputError(f"{option('rules')} may hold at most {MOST_RULES}; join some with `or` or with `in [...]`")

    rules = []
    for name, table in tables.items():
        if not (isinstance(name, str) and name.strip() and name.isprintable() and len(name) <= LONGEST_NAME):
            raise InputError(f"{option('rules')}: a rule's name must be 1 to {LONGEST_NAME} printable characters")
        match table:
            case {"when": str(when), "then": str() | int() as then, **rest} if _only_text(rest):
                condition = read_condition(when, f"{_place(name)} when", or_probability(find))
                rules.append(_choosing(Rule(name, condition.text, "", 0, table.get("text")), then, choices, choose))
            case _:
                raise InputError(
                    f'{_place(name)} must hold when = "CONDITION" and then = "CHOICE", and may hold text = "WORDING"'
                )
    return tuple(rules)


def or_probability(find: Finder) -> Finder:
    """For a formula that may read the model's probability too."""
    return lambda name, asker: (PROBABILITY, "number") if fold(name) == PROBABILITY else find(name, asker)


def for_choices(rules: Sequence[Rule], choices: Sequence[Label], choose: Chooser) -> tuple[Rule, ...]:
    """The same rules under costs whose actions may be others."""
    return tuple(_choosing(rule, rule.then, choices, choose) for rule in rules)


def as_document(rules: Sequence[Rule]) -> Table:
    return {"rules": {r.name: {"when": r.when, "then": r.then} | ({"text": r.text} if r.text else {}) for r in rules}}


def _choosing(rule: Rule, then: Label, choices: Sequence[Label], choose: Chooser) -> Rule:
    if (action := choose(then)) is None:
        raise InputError(
            f'{_place(rule.name)} has then = "{then}", but the choices are: {", ".join(map(str, choices))}'
        )
    same = (rule.action, rule.then) == (action, str(choices[action]))
    return rule if same else replace(rule, then=str(choices[action]), action=action)


def _only_text(rest: Mapping[object, object]) -> bool:
    return set(rest) <= {"text"} and isinstance(rest.get("text", ""), str)


def _place(name: str) -> str:
    return f"{option('rules')} [rules.{name}]"
