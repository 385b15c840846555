"""Merge the decisions of one case: those that share an id, and those with no id that are duplicates.

Besides the log's columns, each decision has these, by the terms of its own version:

    approves, is_middle     whether it was answered with the approving choice, or with a middle action such as review
    taken_approves          whether its `taken` is the approving choice
"""

from collections.abc import Iterable, Iterator, Sequence

import polars as pl

# With fewer distinct rows than this, duplicates cannot be told from rows that are equal by chance.
FEWEST_DISTINCT_ROWS = 20

_decision, _choice, _taken, _is_middle = map(pl.col, ("decision_id", "choice", "taken", "is_middle"))
# Whether the policy declined the case. Only a version that explores logs this, so it is false for the others.
DECLINED_WHILE_EXPLORING = ((pl.col("propensity") < 1) | pl.col("turned_away").is_not_null()).fill_null(False)
# On a middle action, `taken` records how the review ended, and overrides nothing.
_OVERRIDE, _IS_VERDICT = pl.when(~_is_middle).then(_taken), _is_middle & _taken.is_not_null()


def single_decisions(decisions: pl.DataFrame) -> pl.DataFrame:
    """Make a case of each decision. This is what `merge_decisions` gives for one, but much faster."""
    return decisions.with_columns(
        action=pl.coalesce(_OVERRIDE, _choice),
        override=_OVERRIDE,
        approved=pl.when(_taken.is_null()).then("approves").otherwise("taken_approves"),
        reviewed=_IS_VERDICT,
        in_actual=True,
        in_estimates=True,
    )


def merge_decisions(decisions: pl.DataFrame, key: str) -> pl.DataFrame:
    """Reduce the decisions that share a `key` to their case's one or two rows, with the latest outcome of any."""
    latest = pl.col("label", "withdrawn").drop_nulls().last()
    outcomes = decisions.sort("recorded_at", "decision_id").group_by(key).agg(latest)
    live = decisions.filter("live").sort("decision_id")
    live = live.drop("label", "withdrawn", "action", "approved", "reviewed", strict=False).join(
        _actions(live, key), key, maintain_order="left"
    )
    # Estimates keep the first decline by an exploring version, or each retry would be another chance to be explored.
    first_decline = _decision.filter(DECLINED_WHILE_EXPLORING).first().over(key)
    cases = live.with_columns(
        # A retry that gets the same choice from the same version keeps the first one's time.
        pl.col("arrival", "time").first().over(key, "version", "chosen"),
        in_estimates=_decision == pl.coalesce(first_decline, _decision.last().over(key)),
        in_actual=_decision == pl.col("acted_on"),
        override=pl.when(pl.col("action") != _choice).then("action"),
    )
    return cases.filter(pl.col("in_estimates") | pl.col("in_actual")).drop("acted_on").join(outcomes, key)


def _actions(live: pl.DataFrame, key: str) -> pl.DataFrame:
    """Find what was done with each case, and the decision that was `acted_on`.

    That is its last override, or else its last approval, or else a review that ended in one, or else its last answer.
    """
    # A `taken` sent by the case's id reaches all its decisions. If the last is a review, it says how that ended.
    is_override = _OVERRIDE.is_not_null() & ~_is_middle.last().over(key)
    is_approval = pl.col("approves") | (_IS_VERDICT & pl.col("taken_approves"))
    ranked = live.with_columns(is_override=is_override).sort(
        "is_override",
        pl.col("approves") & ~pl.col("is_override"),
        is_approval & ~pl.col("is_override"),
        "decision_id",
    )
    cases = ranked.with_columns(reviewed=_IS_VERDICT.any().over(key), is_approval=is_approval).unique(key, keep="last")
    return cases.select(
        key,
        acted_on="decision_id",
        action=pl.when("is_override").then(_taken).otherwise(_choice),
        approved=pl.when("is_override").then("taken_approves").otherwise("is_approval"),
        reviewed=pl.col("reviewed") & _is_middle,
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
