"""From the log's decisions to cases, a page at a time. Live figures, drift, export, compare and retrain all start here.

A page is a frame with a row for each case, in the order of their arrival:

    decision_id, decided_at, version, caller_id, case_time, group_value, inputs, prediction, choice, propensity
                of the decision that counts
    time        its `--time` value, or else when it was first decided so
    tie         orders the cases of one request, which share the server's clock. Empty where a case has its own time
    chosen      what the policy chose, before exploration
    explored    whether exploration let it through
    taken       what the caller did instead, if it said so
    let_through whether it really was, by the policy, by exploration or by the caller
    mature      whether it is as old as the label delay
    weight      how many cases its outcome stands for: 1, or 1 / propensity if explored, or 0 if it could have been
    label       in JSON. Null unless it is mature and has a weight, so that whatever has a label counts
    assumed     whether that label is the policy's assumption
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
# A case with this many decisions, such as a load test's, is not looked up again for every page that holds one.
CROWDED = 1000
# Among fewer distinct rows, nothing shows whether equal ones are to be expected.
FEWEST_DISTINCT_ROWS = 20

NO_CASES = pl.DataFrame(
    schema=dict.fromkeys(("decision_id", "caller_id", "group_value", "inputs", "prediction"), pl.String())
    | dict.fromkeys(("choice", "chosen", "taken", "label", "tie"), pl.String())
    | dict.fromkeys(("decided_at", "case_time", "time", "propensity", "weight"), pl.Float64())
    | dict.fromkeys(("explored", "let_through", "mature", "assumed"), pl.Boolean())
    | {"version": pl.Int64()}
)

_propensity = pl.col("propensity")
_TURNED_AWAY = ((_propensity < 1) | pl.col("turned_away").is_not_null()).fill_null(False)


class CaseLog:
    """A log, as the cases of one model's versions.

    The label delay and the assumption describe how outcomes are reported, so `model`'s hold for every version's cases.
    Where it has none, those of the version that decided do.
    """

    def __init__(self, log: DecisionLog, registry: Registry, model: Model, *, include_removed: bool = False) -> None:
        self.log, self.model, self.scanner = log, model, Scanner(log)
        self.registry, self._include_removed, self._now = registry, include_removed, time.time()
        self._stored, self.decider = cache(self._find_stored), cache(self._find_decider)

    def versions(self) -> list[int]:
        """Those that the log knows of, unless they have left the registry."""
        return [version for version in self.log.versions(self.model.name) if self.origin(version)]

    def origin(self, version: int) -> Origin | None:
        return Origin(self.model.name, version, timed=True) if self._include_removed else self._stored(version)

    def pages(
        self, version: int, period: Period, *, inputs: bool = False, latest_first: bool = False
    ) -> Iterator[pl.DataFrame]:
        """The cases that count for one version. Without `inputs`, that column is not to be relied on."""
        if (origin := self.origin(version)) is None:
            return
        decisions = self.scanner.decisions_of(origin, period, inputs=inputs, latest_first=latest_first)
        decider = self.decider(version)
        for page in _without_twins(self._by_id(decisions, origin, inputs), list(decider.encoder.inputs)):
            if len(page):
                yield self._judged(page.sort("arrival", descending=latest_first), decider)

    def _find_stored(self, version: int) -> Origin | None:
        if version == self.model.version:
            return origin_of(self.model)
        stored = stored_version(self.registry, self.model.name, version)
        return None if stored is None else stored.origin

    def _find_decider(self, version: int) -> Model:
        """`model` stands in for a version that has left the registry."""
        if version == self.model.version or self._stored(version) is None:
            return self.model
        return read_model(self.registry, self.model.name, version)

    def _by_id(self, pages: Iterable[pl.DataFrame], origin: Origin, inputs: bool) -> Iterator[pl.DataFrame]:
        """A case is given with the page in which it arrived, wherever its other decisions are."""
        crowded: list[pl.DataFrame] = []
        for page in pages:
            page = self._prepared(page.with_columns(version=pl.lit(origin.version, pl.Int64)))
            alone = pl.col("decisions").eq_missing(1)
            repeats, once = page.filter(~alone), page.filter(alone, "live").drop("decisions")
            # Most retries follow at once, so that the page has all of the case's decisions.
            whole = pl.col("decisions").eq_missing(pl.len().over("caller_id"))
            cases = (
                [once, _one_for_each(repeats.filter(whole).drop("decisions"), "caller_id")] if len(repeats) else [once]
            )
            if len(scattered := repeats.filter(~whole, "live")):
                found = self._looked_up(scattered, origin, crowded)
                documents = self.scanner.documents_of(found["decision_id"].to_list(), inputs=inputs)
                cases.append(found.join(documents, "decision_id").select(once.columns))
            yield pl.concat(cases)

    def _looked_up(self, decisions: pl.DataFrame, origin: Origin, crowded: list[pl.DataFrame]) -> pl.DataFrame:
        """The cases that arrived with these decisions, without their documents. It adds to the `crowded` cases."""
        known = {own for cases in crowded for own in cases["caller_id"]}
        ids = sorted(set(decisions["caller_id"]) - known)
        others = self._prepared(self._own(self.scanner.decisions_with(ids, origin)))
        found = _one_for_each(others, "caller_id")
        cases = pl.concat([found, *crowded]).filter(pl.col("arrival").is_in(decisions["decision_id"].implode()))
        if len(many := found.join(others.filter(pl.len().over("caller_id") >= CROWDED), "caller_id", "semi")):
            crowded.append(many)
        return cases

    def _own(self, decisions: pl.DataFrame) -> pl.DataFrame:
        decisions = decisions.filter(pl.col("model") == self.model.name)
        checksum, own = pl.col("checksum"), [pl.lit(False)]
        for origin in filter(None, map(self.origin, decisions["version"].unique())):
            made = pl.lit(True)
            if origin.checksum is not None:
                made = pl.coalesce(checksum == origin.checksum, pl.col("decided_at") >= origin.created)
            own.append((pl.col("version") == origin.version) & made)
        return decisions.filter(pl.any_horizontal(own))

    def _prepared(self, decisions: pl.DataFrame) -> pl.DataFrame:
        return decisions.with_columns(
            live=pl.col("live").fill_null(self._was_released) if decisions["live"].has_nulls() else "live",
            arrival="decision_id",
            time=pl.coalesce("case_time", "decided_at"),
            chosen=pl.coalesce("turned_away", "choice"),
        )

    @cached_property
    def _was_released(self) -> pl.Expr:
        """For the rows of schemas 0001 and 0002, which do not say whether their version was live."""
        history = self.registry.history(self.model.name)
        if not history:
            return pl.lit(True)
        changes = [datetime.fromisoformat(release.at).timestamp() for release in history[1:]]
        spans = zip(history, [-np.inf, *changes], [*changes, np.inf], strict=True)
        version, at = pl.col("version"), pl.col("decided_at")
        released = ((version == r.version) & at.is_between(start, end + RELOAD_SECONDS) for r, start, end in spans)
        # The history says nothing of an earlier registry's versions.
        return pl.any_horizontal(released) | (at < datetime.fromisoformat(history[0].at).timestamp())

    def _judged(self, cases: pl.DataFrame, decider: Model) -> pl.DataFrame:
        models = (self.model, decider)
        delay = next((m.policy.feedback.delay.total_seconds() for m in models if m.policy.feedback.label_delay), None)
        assumption = next((m.classes[at] for m in models if (at := m.policy.feedback.assume) is not None), None)
        explored, label = pl.col("turned_away").is_not_null(), pl.col("label")
        cases = cases.with_columns(
            tie=pl.when(pl.col("case_time").is_null()).then("arrival").otherwise(pl.lit("")),
            explored=explored,
            taken=pl.when(pl.col("taken") != pl.col("choice")).then("taken"),
            let_through=pl.coalesce("taken", "choice") == str(decider.choices[decider.policy.favourable]),
            mature=pl.lit(True) if delay is None else pl.col("time") <= self._now - delay,
            weight=pl.when(explored).then(1 / _propensity).when(_TURNED_AWAY).then(0.0).otherwise(1.0),
        )
        # A bad outcome comes sooner than the absence of one, so a young case's would count for too much.
        counts = pl.col("mature") & (pl.col("weight") > 0)
        assumed = counts & label.is_null() & pl.col("let_through") & (assumption is not None)
        counted = pl.when(assumed).then(pl.lit(encode(assumption).decode())).when(counts).then(label)
        return cases.with_columns(label=counted, assumed=assumed).select(NO_CASES.columns)


@contextmanager
def open_cases(log: str, registry: Registry, model: Model, *, include_removed: bool = False) -> Iterator[CaseLog]:
    """Of the log at that path or URL, for a command that closes it when it is done."""
    with closing(DecisionLog(str(log))) as decisions:
        yield CaseLog(decisions, registry, model, include_removed=include_removed)


def _one_for_each(decisions: pl.DataFrame, key: str) -> pl.DataFrame:
    """The first decision in which an exploring version turned the case away, or else its last live one.

    Were it a later one, each retry would be another chance to be explored. It gets the latest outcome of any of them.
    """
    outcomes = (
        decisions.sort("recorded_at", "decision_id")
        .group_by(key)
        .agg(pl.col("label", "taken", "recorded_at").drop_nulls().last())
    )
    live = decisions.filter("live").sort("decision_id")
    counted = pl.concat([live.filter(_TURNED_AWAY), live.reverse()]).unique(key, keep="first")
    # To be asked again and given the same answer does not make a case any younger.
    alike = [key, "version", "chosen"]
    arrivals = live.sort("arrival").group_by(alike).agg(pl.col("arrival", "time").first())
    rest = counted.drop("label", "taken", "recorded_at", "arrival", "time")
    return rest.join(outcomes, key).join(arrivals, alike).select(decisions.columns)


def _without_twins(pages: Iterable[pl.DataFrame], fields: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Each page is held back for the next, in which the retries of its last rows may be."""
    held = None
    for page in pages:
        if held is None and not page["caller_id"].has_nulls():
            yield page
            continue
        both = _twins_joined(page if held is None else pl.concat([held, page]), fields)
        is_new = pl.col("arrival").is_in(page["arrival"].implode())
        yield both.filter(~is_new)
        held = both.filter(is_new)
    if held is not None:
        yield held


def _twins_joined(cases: pl.DataFrame, fields: Sequence[str]) -> pl.DataFrame:
    """Rows without an id are one case if they are equal, and too detailed to be so by chance."""
    nameless = cases.filter(pl.col("caller_id").is_null())
    if not FEWEST_DISTINCT_ROWS <= nameless["inputs"].n_unique() < len(nameless):
        return cases
    from breakeven.features.repeats import duplicate_sets

    values = nameless["inputs"].str.json_decode(pl.Struct(dict.fromkeys(fields, pl.String))).struct.unnest()
    columns = [*values, nameless["case_time"], nameless["group_value"]]
    label = pl.col("label").fill_null(pl.col("label").min().over("inputs")).rank("dense").fill_null(1) - 1
    classes = nameless.select(label.cast(pl.Int64)).to_series()
    hashes = pl.DataFrame({str(at): column.hash() for at, column in enumerate(columns)})
    twins = nameless.with_columns(duplicates=duplicate_sets(hashes, classes.to_numpy()), kind=classes)
    twins = twins.filter(pl.col("duplicates") > 0).with_columns(twin=pl.col("arrival").min().over("duplicates", "kind"))
    return pl.concat([cases.join(twins, "arrival", "anti"), _one_for_each(twins, "twin").select(cases.columns)])
