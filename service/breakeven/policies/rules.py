"""Rules, which decide a row before the costs do: `[rules.NAME]` tables, of which the first that is true decides."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from breakeven.errors import InputError, option
from breakeven.features.formulas.checking import Finder, read_condition
from breakeven.features.formulas.syntax import Formula, parse
from breakeven.features.labels import Label
from breakeven.features.schema import ColumnKind
from breakeven.features.text import fold
from breakeven.options.toml import Document, Table, read_document
from breakeven.policies.rating import Rating

MOST_RULES, LONGEST_NAME = 200, 100
PROBABILITY = "probability"
# The rating's outputs that a rule can read. A column of the data with the same name takes precedence.
RATINGS: dict[str, ColumnKind] = {"points": "number", "grade": "category"}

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
    ratings: tuple[str, ...] = ()  # The `RATINGS` that `when` reads from the model, and not from the data.

    @cached_property
    def condition(self) -> Formula:
        return parse(self.when)

    @property
    def outputs(self) -> tuple[str, ...]:
        """The model's results that the condition reads."""
        return (PROBABILITY, *self.ratings) if PROBABILITY in self.condition.columns else self.ratings


def read_rules(
    document: Table, choices: Sequence[Label], choose: Chooser, find: Finder, columns: Collection[str]
) -> tuple[Rule, ...]:
    """Parse and validate the rules of a TOML document, in their order. `columns` are all those of the data."""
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
                condition = read_condition(when, f"{_section(name)} when", or_outputs(find, columns), fetching=True)
                ratings = tuple(read for read in condition.columns if read in ratings_beside(columns))
                rule = Rule(name, condition.text, "", 0, table.get("text"), ratings)
                rules.append(_with_action(rule, then, choices, choose))
            case _:
                raise InputError(
                    f'{_section(name)} must hold when = "CONDITION" and then = "CHOICE", and may hold text = "WORDING"'
                )
    return tuple(rules)


def conditions_in(rules: Document | None) -> list[tuple[str, str]]:
    """Each rule's condition, and how errors name it. Faults in the document are left for `read_rules` to report."""
    tables = {} if rules is None else read_document(rules, "rules").get("rules")
    if not isinstance(tables, Mapping):
        return []
    whens = ((name, table.get("when")) for name, table in tables.items() if isinstance(table, Mapping))
    return [(when, f"{_section(name)} when") for name, when in whens if isinstance(when, str)][:MOST_RULES]


def or_probability(find: Finder) -> Finder:
    """Extend a column finder, so that a formula may also read the model's `probability`."""
    return lambda name, asker: (PROBABILITY, "number") if fold(name) == PROBABILITY else find(name, asker)


def or_outputs(find: Finder, columns: Collection[str]) -> Finder:
    """Extend a column finder for a rule, which may read `probability`, and any rating that is not among `columns`."""
    ratings, other = ratings_beside(columns), or_probability(find)
    return lambda name, asker: (fold(name), RATINGS[fold(name)]) if fold(name) in ratings else other(name, asker)


def ratings_beside(columns: Collection[str]) -> set[str]:
    """The `RATINGS` that rules can read: those whose names are not among the data's `columns`."""
    return RATINGS.keys() - map(fold, columns)


def check_ratings(rules: Sequence[Rule], rating: Rating) -> None:
    """Raise if a rule reads points or a grade that the model does not give."""
    lacking = {
        "points": rating.scale is None and option("points", 600),
        "grade": not rating.grades and option("grades"),
    }
    for rule in rules:
        for name in filter(lacking.get, rule.ratings):
            raise InputError(
                f"{_section(rule.name)} reads {name}, which neither the data nor the model has. Give {lacking[name]}"
            )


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
