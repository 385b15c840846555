"""Rules, which decide a row before the costs do: `[rules.NAME]` tables, of which the first that is true decides."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from breakeven.errors import InputError, option
from breakeven.features.formulas.checking import Finder, read_condition
from breakeven.features.formulas.syntax import Formula, parse
from breakeven.features.labels import Label
from breakeven.features.text import fold
from breakeven.options.toml import Document, Table, read_document

MOST_RULES, LONGEST_NAME = 200, 100
PROBABILITY = "probability"

# Finds the index of a label or an action as the user typed it, or None.
Chooser = Callable[[Label], int | None]


@dataclass(frozen=True)
class Rule:
    """A business rule: if the condition `when` is true, decide `then`, whose index among the choices is `action`."""

    name: str
    when: str
    then: str
    action: int
    text: str | None = None

    @cached_property
    def condition(self) -> Formula:
        return parse(self.when)


def read_rules(document: Table, choices: Sequence[Label], choose: Chooser, find: Finder) -> tuple[Rule, ...]:
    """Parse and validate the rules of a TOML document, in their order."""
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
            case {"when": str(when), "then": str() | int() as then, **rest} if only_text(rest, "text"):
                condition = read_condition(when, f"{_section(name)} when", or_probability(find), fetching=True)
                rules.append(_with_action(Rule(name, condition.text, "", 0, table.get("text")), then, choices, choose))
            case _:
                raise InputError(
                    f'{_section(name)} must hold when = "CONDITION" and then = "CHOICE", and may hold text = "WORDING"'
                )
    return tuple(rules)


def conditions_in(rules: Document | None) -> list[tuple[str, str]]:
    """Each rule's condition, and how errors name it. Faults in the document are left for `read_rules` to report."""
    tables = {} if rules is None else read_document(rules, "rules").get("rules")
    whens = (
        (name, isinstance(t, Mapping) and t.get("when"))
        for name, t in (tables.items() if isinstance(tables, Mapping) else ())
    )
    return [(when, f"{_section(name)} when") for name, when in whens if isinstance(when, str)][:MOST_RULES]


def or_probability(find: Finder) -> Finder:
    """Extend a column finder, so that a formula may also read the model's `probability`."""
    return lambda name, asker: (PROBABILITY, "number") if fold(name) == PROBABILITY else find(name, asker)


def reindex_rules(rules: Sequence[Rule], choices: Sequence[Label], choose: Chooser) -> tuple[Rule, ...]:
    """The same rules with their actions looked up again, since new costs may have other choices."""
    return tuple(_with_action(rule, rule.then, choices, choose) for rule in rules)


def rules_document(rules: Sequence[Rule]) -> Table:
    return {"rules": {r.name: {"when": r.when, "then": r.then} | ({"text": r.text} if r.text else {}) for r in rules}}


def _with_action(rule: Rule, then: Label, choices: Sequence[Label], choose: Chooser) -> Rule:
    """The rule with `then` resolved to one of the choices. Raises `InputError` if it names none."""
    if (action := choose(then)) is None:
        known = ", ".join(map(str, choices))
        raise InputError(f'{_section(rule.name)} has then = "{then}", but the choices are: {known}')
    same = (rule.action, rule.then) == (action, str(choices[action]))
    return rule if same else replace(rule, then=str(choices[action]), action=action)


def only_text(rest: Mapping[object, object], key: str) -> bool:
    """Whether the rest of a TOML table is empty, or holds only a string under `key`."""
    return set(rest) <= {key} and isinstance(rest.get(key, ""), str)


def _section(name: str) -> str:
    """The rule's table in the rules file, as an error names it."""
    return f"{option('rules')} [rules.{name}]"
