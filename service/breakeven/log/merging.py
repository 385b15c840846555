"""Merge the decisions of one case: those that share an id, and those with no id that are duplicates.

Besides the log's columns, each decision has these, by the terms of its own version:

    approves, is_middle     whether it was answered with the approving choice, or with a middle action such as review
    taken_approves          whether its `taken` is the approving choice
"""

from collections.abc import Iterable, Iterator, Sequence

import polars as pl

# With fewer distinct rows than this, duplicates cannot be told from rows that are equal by chance.
FEWEST_DISTINCT_ROWS = 20

_choice, _taken, _is_middle = pl.col("choice"), pl.col("taken"), pl.col("is_middle")
# Whether the policy declined the case. Only a version that explores logs this, so it is false for the others.
DECLINED_WHILE_EXPLORING = ((pl.col("propensity") < 1) | pl.col("turned_away").is_not_null()).fill_null(False)
# On a middle action, `taken` records how the review ended, and overrides nothing.
_OVERRIDE = pl.when(~_is_middle).then(_taken)


def single_decisions(decisions: pl.DataFrame) -> pl.DataFrame:
    """Make a case of each decision. This is what `merge_decisions` gives for one, but much faster."""
    return decisions.with_columns(
        action=pl.coalesce(_OVERRIDE, _choice),
        override=_OVERRIDE,
        approved=pl.when(_taken.is_null()).then("approves").otherwise("taken_approves"),
        in_actual=True,
        in_estimates=True,
    )


def merge_decisions(decisions: pl.DataFrame, key: str) -> pl.DataFrame:
    """Reduce the decisions that share a `key` to their case's one or two rows, with the latest outcome of any."""
    outcomes = (
        decisions.sort("recorded_at", "decision_id").group_by(key).agg(pl.col("label", "withdrawn").drop_nulls().last())
    )
    live = decisions.filter("live").sort("decision_id")
    live = live.drop("label", "withdrawn", "action", "approved", strict=False).join(
        _actions(live, key), key, maintain_order="left"
    )

    def last_of(condition: pl.Expr) -> pl.Expr:
        return pl.col("decision_id").filter(condition).last().over(key)

    last = pl.col("decision_id").last().over(key)
    # Estimates keep the first decline by an exploring version, or each retry would be another chance to be explored.
    first_decline = pl.col("decision_id").filter(DECLINED_WHILE_EXPLORING).first().over(key)
    # A retry that gets the same choice from the same version keeps the first one's time.
    same_answer = [key, "version", "chosen"]
    cases = live.with_columns(
        pl.col("arrival", "time").first().over(same_answer),
        in_estimates=pl.col("decision_id") == pl.coalesce(first_decline, last),
        in_actual=pl.col("decision_id") == pl.coalesce(last_of(_choice == pl.col("action")), last),
        override=pl.when(~_is_middle & (pl.col("case_override") != _choice)).then("case_override"),
    )
    return cases.filter(pl.col("in_estimates") | pl.col("in_actual")).drop("case_override").join(outcomes, key)


def _actions(live: pl.DataFrame, key: str) -> pl.DataFrame:
    """Find what was done with each case: its override, or else any approval that it got, or else its last answer."""

    def latest(column: str, condition: pl.Expr) -> pl.Expr:
        return (
            pl.col(column)
            .filter(condition)
            .sort_by(pl.col("recorded_at").filter(condition), maintain_order=True)
            .last()
        )

    # A `taken` sent by the case's id reaches all its decisions. If the last is a review, it says how that ended.
    is_override, is_verdict = _OVERRIDE.is_not_null() & ~_is_middle.last(), _is_middle & _taken.is_not_null()
    cases = live.group_by(key).agg(
        case_override=latest("taken", is_override),
        override_approves=latest("taken_approves", is_override),
        verdict_approves=latest("taken_approves", is_verdict) & _is_middle.last(),
        approval=_choice.filter("approves").last(),
        last_answer=_choice.last(),
    )
    was_approved = pl.col("approval").is_not_null() | pl.col("verdict_approves").fill_null(False)
    return cases.select(
        key,
        "case_override",
        action=pl.coalesce("case_override", "approval", "last_answer"),
        approved=pl.coalesce("override_approves", was_approved),
    )


def deduplicate_pages(pages: Iterable[pl.DataFrame], fields: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Merge duplicate rows that have no id. Each page waits for the next, which may hold retries of its last rows."""
    held = None
    for page in pages:
        if held is None and not page["caller_id"].has_nulls():
            yield page
            continue
        both = _merge_duplicates(page if held is None else pl.concat([held, page]), fields)
        is_new = pl.col("arrival").is_in(page["arrival"].implode())
        yield both.filter(~is_new)
        held = both.filter(is_new)
    if held is not None:
        yield held


def _merge_duplicates(cases: pl.DataFrame, fields: Sequence[str]) -> pl.DataFrame:
    """Merge rows without an id into one case if they are equal, and too detailed to be equal by chance."""
    no_id = cases.filter(pl.col("caller_id").is_null())
    if not FEWEST_DISTINCT_ROWS <= no_id["inputs"].n_unique() < len(no_id):
        return cases
    from breakeven.features.repeats import duplicate_sets

    values = no_id["inputs"].str.json_decode(pl.Struct(dict.fromkeys(fields, pl.String))).struct.unnest()
    columns = [*values, no_id["case_time"], no_id["group_value"]]
    label = pl.col("label").fill_null(pl.col("label").min().over("inputs")).rank("dense").fill_null(1) - 1
    classes = no_id.select(label.cast(pl.Int64)).to_series()
    hashes = pl.DataFrame({str(index): column.hash() for index, column in enumerate(columns)})
    copies = no_id.with_columns(duplicates=duplicate_sets(hashes, classes.to_numpy()), kind=classes)
    copies = copies.filter(pl.col("duplicates") > 0)
    copies = copies.with_columns(case=pl.col("arrival").min().over("duplicates", "kind"))
    return pl.concat([cases.join(copies, "arrival", "anti"), merge_decisions(copies, "case").select(cases.columns)])
