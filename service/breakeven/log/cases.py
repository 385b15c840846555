"""Group logged decisions into cases, page by page. Live figures, drift, export, compare and retrain all start here.

A page is a frame with a row for each case, in the order of their arrival:

    decision_id, decided_at, version, caller_id, case_time, group_value, inputs, prediction, choice, propensity
                these come from the one decision that represents the case
    time        its `--time` value, or else when its version first made this choice for it
    tie         orders the cases of one request, which share the server's clock. Empty where a case has its own time
    chosen      what the policy chose, before exploration
    explored    whether exploration approved it
    taken       the caller's override, if one was recorded
    approved    whether it was approved in the end, by the policy, by exploration or by the caller
    mature      whether it is as old as the label delay
    weight      its inverse-propensity weight: 1 / propensity if explored, 0 if declined by an exploring version, else 1
    label       its outcome in JSON. Null unless it is mature and its weight is positive, so every label counts
    assumed     whether that label was assumed (`--assume`) and not reported
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from functools import cache, cached_property

import numpy as np
import polars as pl
from msgspec.json import encode

from breakeven.log.origins import Origin, origin_of, stored_version
from breakeven.log.periods import Period
from breakeven.log.storage.decision_log import DecisionLog
from breakeven.log.storage.scans import Scanner
from breakeven.model.model import Model
from breakeven.registry.catalog import Registry
from breakeven.registry.versions import read_model

# A server may go on answering with a version for a little while after the next is released.
RELOAD_SECONDS = 60
# A case with this many decisions, as in a load test, is cached in `large_cases` and looked up only once.
MANY_DECISIONS = 1000
# With fewer distinct rows than this, duplicates cannot be told from rows that are equal by chance.
FEWEST_DISTINCT_ROWS = 20

NO_CASES = pl.DataFrame(
    schema=dict.fromkeys(("decision_id", "caller_id", "group_value", "inputs", "prediction"), pl.String())
    | dict.fromkeys(("choice", "chosen", "taken", "label", "tie"), pl.String())
    | dict.fromkeys(("decided_at", "case_time", "time", "propensity", "weight"), pl.Float64())
    | dict.fromkeys(("explored", "approved", "mature", "assumed"), pl.Boolean())
    | {"version": pl.Int64()}
)

_propensity = pl.col("propensity")
# Whether the policy declined the case. Only a version that explores logs this, so it is false for the others.
_DECLINED = ((_propensity < 1) | pl.col("turned_away").is_not_null()).fill_null(False)


class CaseLog:
    """A view of the decision log as the cases of one model's versions.

    The label delay and the assumed label describe how outcomes are reported, so those of `model` apply to every
    version's cases. Where `model` has none, those of the version that decided apply.
    """

    def __init__(self, log: DecisionLog, registry: Registry, model: Model, *, include_removed: bool = False) -> None:
        self.log, self.model, self.scanner = log, model, Scanner(log)
        self.registry, self._include_removed, self._now = registry, include_removed, time.time()
        self._stored_origin, self.decider = cache(self._find_origin), cache(self._load_deciding_model)

    def versions(self) -> list[int]:
        """List the model's logged versions. Those that have left the registry need `include_removed`."""
        return [version for version in self.log.versions(self.model.name) if self.origin(version)]

    def origin(self, version: int) -> Origin | None:
        """Return what identifies a version's decisions, or None if the version is left out as removed."""
        return Origin(self.model.name, version, timed=True) if self._include_removed else self._stored_origin(version)

    def pages(
        self, version: int, period: Period, *, inputs: bool = False, latest_first: bool = False
    ) -> Iterator[pl.DataFrame]:
        """Yield one version's cases in pages. The column `inputs` is complete only if `inputs` is true."""
        if (origin := self.origin(version)) is None:
            return
        decisions = self.scanner.decisions_of(origin, period, inputs=inputs, latest_first=latest_first)
        decider = self.decider(version)
        for page in _deduplicate_pages(self._merge_by_id(decisions, origin, inputs), list(decider.encoder.inputs)):
            if len(page):
                yield self._weigh_and_label(page.sort("arrival", descending=latest_first), decider)

    def _find_origin(self, version: int) -> Origin | None:
        """Return what identifies a version's decisions, or None if the registry lacks that version."""
        if version == self.model.version:
            return origin_of(self.model)
        stored = stored_version(self.registry, self.model.name, version)
        return None if stored is None else stored.origin

    def _load_deciding_model(self, version: int) -> Model:
        """Load a version of the model, or return `self.model` if that version has left the registry."""
        if version == self.model.version or self._stored_origin(version) is None:
            return self.model
        return read_model(self.registry, self.model.name, version)

    def _merge_by_id(self, pages: Iterable[pl.DataFrame], origin: Origin, inputs: bool) -> Iterator[pl.DataFrame]:
        """Merge the decisions that share an id into one case, which is yielded with the page in which it arrived."""
        large_cases: list[pl.DataFrame] = []
        for page in pages:
            page = self._fill_in_columns(page.with_columns(version=pl.lit(origin.version, pl.Int64)))
            is_single = pl.col("decisions").eq_missing(1)
            repeats, singles = page.filter(~is_single), page.filter(is_single, "live").drop("decisions")
            # Most retries follow at once, so that the page has all of the case's decisions.
            all_in_page = pl.col("decisions").eq_missing(pl.len().over("caller_id"))
            cases = [singles]
            if len(repeats):
                cases.append(_collapse_to_cases(repeats.filter(all_in_page).drop("decisions"), "caller_id"))
            if len(scattered := repeats.filter(~all_in_page, "live")):
                fetched = self._look_up_cases(scattered, origin, large_cases)
                documents = self.scanner.documents_of(fetched["decision_id"].to_list(), inputs=inputs)
                cases.append(fetched.join(documents, "decision_id").select(singles.columns))
            yield pl.concat(cases)

    def _look_up_cases(self, decisions: pl.DataFrame, origin: Origin, large_cases: list[pl.DataFrame]) -> pl.DataFrame:
        """Query the log for the cases that arrived with these decisions, without inputs or predictions."""
        cached_ids = {caller_id for cases in large_cases for caller_id in cases["caller_id"]}
        ids = sorted(set(decisions["caller_id"]) - cached_ids)
        others = self._fill_in_columns(self._keep_decisions_of_model(self.scanner.decisions_with(ids, origin)))
        fetched = _collapse_to_cases(others, "caller_id")
        cases = pl.concat([fetched, *large_cases]).filter(pl.col("arrival").is_in(decisions["decision_id"].implode()))
        if len(large := fetched.join(others.filter(pl.len().over("caller_id") >= MANY_DECISIONS), "caller_id", "semi")):
            large_cases.append(large)
        return cases

    def _keep_decisions_of_model(self, decisions: pl.DataFrame) -> pl.DataFrame:
        """Keep the decisions of this model's known versions, and drop those of others that had the same number."""
        decisions = decisions.filter(pl.col("model") == self.model.name)
        checksum, conditions = pl.col("checksum"), [pl.lit(False)]
        for origin in filter(None, map(self.origin, decisions["version"].unique())):
            is_same_version = pl.lit(True)
            if origin.checksum is not None:
                is_same_version = pl.coalesce(checksum == origin.checksum, pl.col("decided_at") >= origin.created)
            conditions.append((pl.col("version") == origin.version) & is_same_version)
        return decisions.filter(pl.any_horizontal(conditions))

    def _fill_in_columns(self, decisions: pl.DataFrame) -> pl.DataFrame:
        """Add `arrival`, `time` and `chosen`, and infer `live` for old rows that lack it."""
        return decisions.with_columns(
            live=pl.col("live").fill_null(self._was_live) if decisions["live"].has_nulls() else "live",
            arrival="decision_id",
            time=pl.coalesce("case_time", "decided_at"),
            chosen=pl.coalesce("turned_away", "choice"),
        )

    @cached_property
    def _was_live(self) -> pl.Expr:
        """Infer from the release history whether a row's version was live. Schemas 0001 and 0002 did not log it."""
        history = self.registry.history(self.model.name)
        if not history:
            return pl.lit(True)
        changes = [datetime.fromisoformat(release.at).timestamp() for release in history[1:]]
        spans = zip(history, [-np.inf, *changes], [*changes, np.inf], strict=True)
        version, decided_at = pl.col("version"), pl.col("decided_at")
        live = ((version == r.version) & decided_at.is_between(start, end + RELOAD_SECONDS) for r, start, end in spans)
        # The history says nothing of an earlier registry's versions.
        return pl.any_horizontal(live) | (decided_at < datetime.fromisoformat(history[0].at).timestamp())

    def _weigh_and_label(self, cases: pl.DataFrame, decider: Model) -> pl.DataFrame:
        """Add each case's weight, maturity and final approval, and keep or assume its label where it counts."""
        models = (self.model, decider)
        delay = next((m.policy.feedback.delay.total_seconds() for m in models if m.policy.feedback.label_delay), None)
        assumption = next((m.classes[i] for m in models if (i := m.policy.feedback.assume) is not None), None)
        explored, label = pl.col("turned_away").is_not_null(), pl.col("label")
        cases = cases.with_columns(
            tie=pl.when(pl.col("case_time").is_null()).then("arrival").otherwise(pl.lit("")),
            explored=explored,
            taken=pl.when(pl.col("taken") != pl.col("choice")).then("taken"),
            approved=pl.coalesce("taken", "choice") == str(decider.choices[decider.policy.favourable]),
            mature=pl.lit(True) if delay is None else pl.col("time") <= self._now - delay,
            weight=pl.when(explored).then(1 / _propensity).when(_DECLINED).then(0.0).otherwise(1.0),
        )
        # Bad outcomes are known sooner than good ones, so counting young cases would overstate the bad rate.
        counts = pl.col("mature") & (pl.col("weight") > 0)
        assumed = counts & label.is_null() & pl.col("approved") & (assumption is not None)
        counted = pl.when(assumed).then(pl.lit(encode(assumption).decode())).when(counts).then(label)
        return cases.with_columns(label=counted, assumed=assumed).select(NO_CASES.columns)


@contextmanager
def open_cases(log: str, registry: Registry, model: Model, *, include_removed: bool = False) -> Iterator[CaseLog]:
    """Open the log at a path or URL as a `CaseLog`, and close it when the block ends."""
    with closing(DecisionLog(str(log))) as decisions:
        yield CaseLog(decisions, registry, model, include_removed=include_removed)


def _collapse_to_cases(decisions: pl.DataFrame, key: str) -> pl.DataFrame:
    """Reduce the decisions that share a `key` to one row, which gets the latest outcome of any of them."""
    outcomes = (
        decisions.sort("recorded_at", "decision_id")
        .group_by(key)
        .agg(pl.col("label", "taken", "recorded_at").drop_nulls().last())
    )
    live = decisions.filter("live").sort("decision_id")
    # Keep the first decline by an exploring version, or each retry would be another chance to be explored.
    # Without such a decline, keep the last live decision.
    counted = pl.concat([live.filter(_DECLINED), live.reverse()]).unique(key, keep="first")
    # A retry that gets the same choice from the same version keeps the first one's time.
    same_answer = [key, "version", "chosen"]
    arrivals = live.sort("arrival").group_by(same_answer).agg(pl.col("arrival", "time").first())
    rest = counted.drop("label", "taken", "recorded_at", "arrival", "time")
    return rest.join(outcomes, key).join(arrivals, same_answer).select(decisions.columns)


def _deduplicate_pages(pages: Iterable[pl.DataFrame], fields: Sequence[str]) -> Iterator[pl.DataFrame]:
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
    return pl.concat([cases.join(copies, "arrival", "anti"), _collapse_to_cases(copies, "case").select(cases.columns)])
