"""Group logged decisions into cases, page by page. Live figures, drift, export, compare and retrain all start here.

A page is a frame of one version's cases, in the order of their arrival. `log/merging.py` says how several decisions
become one case, and which of them represents it.

    decision_id, decided_at, version, caller_id, case_time, group_value, inputs, prediction, choice
                these come from the decision that represents the case
    in_actual   whether this row represents the case in the actual figures: what was really done, and what it cost
    in_estimates  whether it represents the case everywhere else. If two decisions are needed, a case has two rows
    time        its `--time` value, or else when its version first made this choice for it
    arrival     the id of that first decision
    tie         orders the cases of one request, which share the server's clock. Empty where a case has its own time
    chosen      what the policy chose, before exploration
    declined    whether that choice declines
    propensity  its chance of not being declined, where the version explores
    action      what was really done
    override    where the row is `in_actual`, the choice with which the caller overrode its decision, if any
    reviewed    whether its action is a middle one, and `taken` says how that ended
    approved    whether it was approved in the end: by the policy, by exploration, by the caller or after a review
    withdrawn   whether it never went ahead
    mature      whether it is as old as the label delay
    outcome     its label in JSON: the one recorded, or else the assumed one (`--assume`), or null
    assumed     whether the outcome is assumed
    weight      its inverse-propensity weight: 1 / propensity if explored, 0 if declined by an exploring version, else 1
    label       the outcome, if the case is mature and its weight is positive. Only these count in estimates
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from functools import cache, cached_property, lru_cache

import numpy as np
import polars as pl
from msgspec.json import encode

from breakeven.log.merging import DECLINED_WHILE_EXPLORING, deduplicate_pages, merge_decisions, single_decisions
from breakeven.log.origins import Origin, origin_of, stored_version
from breakeven.log.periods import Period
from breakeven.log.storage.decision_log import DecisionLog, IdRange
from breakeven.log.storage.scans import ALL_IDS, Scanner
from breakeven.log.versions import VersionTerms, terms_of
from breakeven.model.model import Model
from breakeven.registry.catalog import Registry
from breakeven.registry.versions import read_model

# A server may go on answering with a version for a little while after the next is released.
RELOAD_SECONDS = 60
# A case with this many decisions, as in a load test, is cached in `large_cases` and looked up only once.
MANY_DECISIONS = 1000

NO_CASES = pl.DataFrame(
    schema=dict.fromkeys(("decision_id", "caller_id", "group_value", "inputs", "prediction"), pl.String())
    | dict.fromkeys(("choice", "chosen", "action", "override", "outcome", "label", "arrival", "tie"), pl.String())
    | dict.fromkeys(("decided_at", "case_time", "time", "propensity", "weight"), pl.Float64())
    | dict.fromkeys(("in_actual", "in_estimates", "declined", "approved", "reviewed", "withdrawn"), pl.Boolean())
    | {"mature": pl.Boolean(), "assumed": pl.Boolean(), "version": pl.Int64()}
)

# A version never changes, so a server loads each only once to learn its terms. The key is its checksum.
_terms_by_checksum: dict[str, VersionTerms] = {}


class CaseLog:
    """A view of the decision log as the cases of one model's versions, or with `only_version`, of `model` alone.

    The label delay and the assumed label describe how outcomes are reported, so those of `model` apply to every
    version's cases. Where `model` has none, those of the version that decided apply, unless `model` is its revision.
    """

    def __init__(
        self,
        log: DecisionLog,
        registry: Registry,
        model: Model,
        *,
        only_version: bool = False,
        include_removed: bool = False,
    ) -> None:
        self.log, self.registry, self.model, self.scanner = log, registry, model, Scanner(log)
        self.only_version, self.now, self._include_removed = only_version, time.time(), include_removed
        # Versions are read one after another, and each may be large.
        self._stored_origin, self.decider = cache(self._find_origin), lru_cache(1)(self._load_deciding_model)

    @cached_property
    def versions(self) -> list[int]:
        """The versions that have decisions. Those that have left the registry need `include_removed`."""
        wanted = (n for n in self.log.versions(self.model.name) if not self.only_version or n == self.model.version)
        return [version for version in wanted if self.origin(version)]

    @cached_property
    def sharing_versions(self) -> list[int]:
        """Those of the `versions` that share `model`'s fitted model."""
        return [version for version in self.versions if self.terms(version).fitted == self.terms().fitted]

    def origin(self, version: int) -> Origin | None:
        """Return what identifies a version's decisions, or None if the version is left out as removed."""
        return Origin(self.model.name, version, timed=True) if self._include_removed else self._stored_origin(version)

    def terms(self, version: int | None = None) -> VersionTerms:
        """Return the terms of a version, by default `model`. A version that has left the registry has `model`'s."""
        origin = self._stored_origin(version or self.model.version or 0)
        if origin is None or origin.checksum is None:
            return terms_of(self.model)
        if origin.checksum not in _terms_by_checksum:
            _terms_by_checksum[origin.checksum] = terms_of(self.decider(origin.version))
        return _terms_by_checksum[origin.checksum]

    def mature_until(self, version: int) -> float:
        """Return the latest time of a version's cases that is mature now. With no label delay, every time is."""
        delays = (terms.feedback for terms in self._reporting_terms(version) if terms.feedback.label_delay)
        return next((self.now - feedback.delay.total_seconds() for feedback in delays), np.inf)

    def pages(
        self,
        version: int,
        period: Period,
        *,
        inputs: bool = False,
        facts: bool = False,
        latest_first: bool = False,
        within: IdRange = ALL_IDS,
    ) -> Iterator[pl.DataFrame]:
        """Yield one version's cases in pages, with the rows that are only `in_actual` if `facts` is true.

        The column `inputs` is complete only if `inputs` is true. `within` limits the cases by their `arrival`.
        """
        if (origin := self.origin(version)) is None:
            return
        decisions = self.scanner.decisions_of(origin, period, inputs=inputs, latest_first=latest_first, within=within)
        fields = list(self.decider(version).encoder.inputs)
        for cases in deduplicate_pages(self._merge_by_id(decisions, origin, inputs), fields):
            if len(page := cases if facts else cases.filter("in_estimates")):
                yield self._weigh_and_label(page.sort("arrival", descending=latest_first), version)

    def latest(self, versions: Iterable[int], period: Period, limit: int) -> pl.DataFrame:
        """Return the latest `limit` cases of these versions, the latest first, without their inputs or predictions."""
        found = NO_CASES.drop("inputs", "prediction")
        ends = sorted(((self.scanner.last_id(Origin(self.model.name, n)), n) for n in versions), reverse=True)
        for last_id, version in ends:
            if len(found) == limit and last_id < found["arrival"][-1]:
                break
            for page in self.pages(version, period, latest_first=True):
                found = pl.concat([found, page.select(found.columns)]).sort("arrival", descending=True).head(limit)
                if len(found) == limit and page["arrival"][-1] <= found["arrival"][-1]:
                    break
        return found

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
            repeats, cases = page.filter(~is_single), [single_decisions(page.filter(is_single, "live"))]
            # Most retries follow at once, so that the page has all of the case's decisions.
            all_in_page = pl.col("decisions").eq_missing(pl.len().over("caller_id"))
            if len(together := repeats.filter(all_in_page)):
                cases.append(merge_decisions(together, "caller_id"))
            if len(scattered := repeats.filter(~all_in_page, "live")):
                fetched = self._look_up_cases(scattered, origin, large_cases)
                documents = self.scanner.documents_of(fetched["decision_id"].to_list(), inputs=inputs)
                cases.append(fetched.join(documents, "decision_id"))
            yield pl.concat(part.select(cases[0].drop("decisions").columns) for part in cases)

    def _look_up_cases(self, decisions: pl.DataFrame, origin: Origin, large_cases: list[pl.DataFrame]) -> pl.DataFrame:
        """Query the log for the cases that arrived with these decisions, without inputs or predictions."""
        cached_ids = {caller_id for cases in large_cases for caller_id in cases["caller_id"]}
        ids = sorted(set(decisions["caller_id"]) - cached_ids)
        others = self._fill_in_columns(self._keep_decisions_of_model(self.scanner.decisions_with(ids, origin)))
        fetched = merge_decisions(others, "caller_id")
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
        """Add the columns that `log/merging.py` reads, and infer `live` for old rows that lack it."""
        terms = {version: self.terms(version) for version in decisions["version"].unique()}

        def is_among(choice: pl.Expr, choices_of: dict[int, list[str | None]]) -> pl.Expr:
            matches = ((pl.col("version") == n) & (choice == name) for n in terms for name in choices_of[n] if name)
            return pl.any_horizontal(pl.lit(False), *matches)

        approving = {version: [terms[version].approving] for version in terms}
        middle: dict[int, list[str | None]] = {version: [*terms[version].middle] for version in terms}
        choice, chosen, propensity = pl.col("choice"), pl.coalesce("turned_away", "choice"), pl.col("propensity")
        return decisions.with_columns(
            live=pl.col("live").fill_null(self._was_live) if decisions["live"].has_nulls() else "live",
            arrival="decision_id",
            time=pl.coalesce("case_time", "decided_at"),
            chosen=chosen,
            approves=is_among(choice, approving),
            taken_approves=is_among(pl.col("taken"), approving),
            is_middle=is_among(choice, middle),
            # Release 0.2.0 explored middle actions too. Such a case shows its outcome whether it was drawn or not.
            propensity=pl.when(is_among(chosen, middle) & propensity.is_not_null()).then(1.0).otherwise(propensity),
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

    def _reporting_terms(self, version: int) -> list[VersionTerms]:
        """Return the terms that say how a version's outcomes are reported. The first to have an option decides it."""
        subject, decider = self.terms(), self.terms(version)
        # A revised policy inherits these options, so if it lacks one, the user removed it: do not fall back.
        is_revised = subject.fitted == decider.fitted and version < (self.model.version or 0)
        return [subject] if is_revised else [subject, decider]

    def _weigh_and_label(self, cases: pl.DataFrame, version: int) -> pl.DataFrame:
        """Add each case's maturity, outcome and weight."""
        reporting, decider = self._reporting_terms(version), self.terms(version)
        assumption = next((t.classes[t.feedback.assume] for t in reporting if t.feedback.assume is not None), None)
        mature = pl.col("time") <= self.mature_until(version)
        withdrawn, explored = pl.col("withdrawn").fill_null(False), pl.col("turned_away").is_not_null()
        assumed = mature & pl.col("approved") & pl.col("label").is_null() & ~withdrawn & (assumption is not None)
        weight = (
            pl.when(explored).then(1 / pl.col("propensity")).when(DECLINED_WHILE_EXPLORING).then(0.0).otherwise(1.0)
        )
        cases = cases.with_columns(
            tie=pl.when(pl.col("case_time").is_null()).then("arrival").otherwise(pl.lit("")),
            declined=pl.col("chosen").eq_missing(decider.declining),
            withdrawn=withdrawn,
            mature=mature,
            assumed=assumed,
            outcome=pl.when(assumed).then(pl.lit(encode(assumption).decode())).when(~withdrawn).then("label"),
            weight=weight * ~withdrawn,
        )
        # Bad outcomes are known sooner than good ones, so counting young cases would overstate the bad rate.
        counts = pl.col("mature") & (pl.col("weight") > 0)
        return cases.with_columns(label=pl.when(counts).then("outcome")).select(NO_CASES.columns)


@contextmanager
def open_cases(log: str, registry: Registry, model: Model, **options: bool) -> Iterator[CaseLog]:
    """Open the log at a path or URL as a `CaseLog` with these options, and close it when the block ends."""
    with closing(DecisionLog(str(log))) as decisions:
        yield CaseLog(decisions, registry, model, **options)
