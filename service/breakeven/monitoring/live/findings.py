"""What needs attention in the logged cases, in plain words, with the command to run where there is one."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import NormalDist

import polars as pl

from breakeven.evaluation.figures import Audit
from breakeven.log.coverage import FEWEST_OUTCOMES, few_missing
from breakeven.model.profile import FEWEST_IN_BIN
from breakeven.monitoring.live.approved import approved_rates, customer_effect
from breakeven.monitoring.live.books import Books
from breakeven.monitoring.live.calendar import DAY, in_words
from breakeven.monitoring.live.estimates import coverage_in, estimated_figures
from breakeven.monitoring.live.figures import LiveFinding
from breakeven.monitoring.live.ledger import Tables, count, total
from breakeven.monitoring.live.trust import Trust
from breakeven.stats.running_sums import sum_by
from breakeven.stats.significance import standard_score

# A gap is a finding only if its ratio exceeds `LEAST_FACTOR` and it is significant at the level `FALSE_ALARMS`.
LEAST_FACTOR, FALSE_ALARMS = 1.25, 0.001
# The latest share of the cases that is checked by itself, since a long good past would hide a change.
RECENT_SHARE = 1 / 3
# A day over a cap needs action only if it is this close to the latest case.
RECENT_DAYS = 7


def findings(books: Books, trust: Trust, audits: Mapping[str, Audit]) -> list[LiveFinding]:
    """Return the findings, the urgent ones first."""
    checks = _Checks(books, trust)
    found = [*checks.outcomes(), *checks.fitted_models(), *checks.caps(), *checks.bad_rates()]
    found += [*checks.impact(audits), *checks.releases()]
    return sorted(found, key=lambda finding: not finding["urgent"])


class _Checks:
    """The checks of one model's books. A finding is urgent if it concerns a version that is being served."""

    def __init__(self, books: Books, trust: Trust) -> None:
        self._books, self._trust, self._log = books, trust, books.log
        self._sums = books.by_version.select(books.by_version.labels)
        self._live, canary = self._log.registry.released(self._log.model.name)
        self._canary = canary.version if canary else None
        self._cheaper = self._log.registry.cheaper_version(self._log.model.name)

    def outcomes(self) -> Iterator[LiveFinding]:
        """Check that the outcomes that are due have come. None is due for a decline."""
        if (since := self._trust.silent_since) is not None:
            message = (
                f"No outcome has been reported for any approved case since {in_words(since)}, where about "
                f"{self._trust.expected_reports:,.0f} were expected. Their outcomes are only assumed, so the cost "
                "may be wrong. Check that outcomes are still being sent."
            )
            yield _finding("outcomes_stopped", message)
        table, subject = self._sums["actual"], self._log.terms()
        parts = (
            [("", table)] if subject.approving is None else sorted(table.group_by("action"), key=lambda part: part[0])
        )
        for action, rows in parts:
            due, awaited = count(rows, "due"), count(rows, "awaited")
            if awaited < FEWEST_OUTCOMES or few_missing(due - awaited, due):
                continue
            which = "" if not action else "approved " if action[0] == subject.approving else f"“{action[0]}” "
            message = f"{awaited:,} of {due:,} mature {which}cases have no outcome, so the cost leaves them out."
            known = count(rows, "with_outcome")
            if which == "approved " and known >= FEWEST_OUTCOMES and count(rows, "positives") in (0, known):
                message += (
                    " If only one class is ever reported, say so with --label-delay and --assume of `breakeven policy`."
                )
            else:
                message += " Record them, or mark those that never went ahead as withdrawn."
            yield _finding("missing_outcomes", message)

    def fitted_models(self) -> Iterator[LiveFinding]:
        """Check each fitted model's probabilities, and then its cost."""
        log, groups = self._log, defaultdict[str, list[int]](list)
        for version in sorted(self._books.by_version.labels):
            groups[log.terms(version).fitted].append(version)
        for fitted, versions in groups.items():
            alike = [version for version in versions if version not in self._books.unlike]
            name, sums = _versions_in_words(versions), self._books.by_version.select(versions)
            found = self._miscalibration(sums, name) or self._overrun(self._books.by_version.select(alike), name)
            if found is None:
                continue
            code, message = found
            if fitted == log.terms(self._live).fitted:
                yield _finding(code, message, command=self._retrain_command(versions))
            elif self._canary and fitted == log.terms(self._canary).fitted:
                yield _finding(code, f"{message} This is the canary; to end it:", command=self._command("rollback"))
            else:
                yield _finding(code, f"{message} That model is no longer served.", urgent=False)

    def _miscalibration(self, sums: Tables, name: str) -> tuple[str, str] | None:
        """Compare predicted and observed on all the approved cases and on the latest, and describe the clearer gap."""
        days = sum_by(sums["approved"], ["day"]).sort("day")
        days = days.filter(pl.col("day") * DAY < (self._trust.silent_since or float("inf")))
        recent = days.filter(pl.col("due").cum_sum() > (1 - RECENT_SHARE) * pl.col("due").sum())
        gaps, effect = [], customer_effect(sums)
        for part in (days, recent):
            if (rows := total(part, "rows")) and few_missing(rows, total(part, "due")):
                observed, predicted = total(part, "positives") / rows, total(part, "predicted") / rows
                # A rate near 1 is judged by its complement, which is where the risk is.
                low, high = sorted(rate if predicted < 0.5 else 1 - rate for rate in (observed, predicted))
                score = abs(standard_score(observed * rows / effect, rows / effect, predicted))
                if rows >= FEWEST_OUTCOMES and high > LEAST_FACTOR * low and score > _critical_z(4):
                    gaps.append((score, len(part), part["day"][0], rows, observed, predicted))
        if not gaps:
            return None
        _, length, first_day, rows, observed, predicted = max(gaps)
        model, since = self._log.model, f" since {in_words(first_day * DAY)}" if length < len(days) else ""
        cases, event = "cases", "were of their most probable class"
        if len(model.classes) == 2:
            cases, event = "approved cases", f"had {model.provenance.spec.target} = {model.classes[1]}"
        message = (
            f"The probabilities of {name} are off: {observed:.2%} of {rows:,.0f} mature {cases}{since} {event}, "
            f"against {predicted:.2%} predicted."
        )
        if model.policy.feedback.assume == int(observed > predicted):
            message += " Outcomes that are not being reported would look the same, so rule that out first."
        return "miscalibrated", message

    def _overrun(self, sums: Tables, name: str) -> tuple[str, str] | None:
        """Check the estimated cost against the model's own forecast, and against the best single choice."""
        if self._trust.withheld(sums):
            return None
        model = self._log.model
        cost, forecast = estimated_figures(sums, model, model.policy.costs)["cost"], total(sums["matrix"], "forecast")
        paid, spread, saved = cost["total"] or 0.0, cost["total_interval"], cost["saved_interval"]
        avoidable = forecast - (cost["perfect_foresight"] or 0.0)
        if spread and spread[0] > forecast and paid - forecast > (LEAST_FACTOR - 1) * avoidable:
            return (
                "over_forecast",
                f"The decisions of {name} cost an estimated {paid:,.2f}, against {forecast:,.2f} forecast.",
            )
        best = min(cost["blankets"], key=lambda choice: cost["blankets"][choice] or 0.0)
        # A capped action cannot be given to every case.
        if saved and saved[1] < 0 and best not in self._log.terms().caps:
            message = (
                f"The decisions of {name} cost an estimated {-(cost['saved'] or 0.0):,.2f} more than “{best}” for all."
            )
            return "losing_money", message
        return None

    def caps(self) -> Iterator[LiveFinding]:
        """Check each capped action's share of the cases: on the latest days, over all the days, and on the others."""
        table, log = self._sums["actual"], self._log
        caps = {version: log.terms(version).caps for version in table["version"].unique()}
        for action in sorted({action for capped in caps.values() for action in capped}):
            shares = {version: capped[action] for version, capped in caps.items() if action in capped}
            days = table.filter(pl.col("version").is_in(list(shares))).select(
                "day",
                "cases",
                given=pl.col("cases") * (pl.col("action") == action),
                allowed=pl.col("cases") * pl.col("version").replace_strict(shares, return_dtype=pl.Float64),
            )
            days = sum_by(days, ["day"]).sort("day", descending=True)
            is_recent = pl.col("day") > max(table["day"]) - RECENT_DAYS
            recent, older = days.filter(is_recent).rows(), days.filter(~is_recent).rows()
            for day, cases, given, allowed in [*recent, (None, *days.drop("day").sum().row(0)), *older]:
                score = standard_score(given, cases, allowed / cases)
                if given > LEAST_FACTOR * allowed and score > _critical_z(len(days) + 1):
                    when = "Over all the days" if day is None else f"On {in_words(day * DAY)}"
                    message = (
                        f"{when}, {given:,.0f} of {cases:,.0f} cases got “{action}”, where its cap of "
                        f"{allowed / cases:.1%} allows {allowed:,.0f}. A cap holds only for cases like those of "
                        "training, so see what has changed."
                    )
                    yield _finding("over_cap", message, urgent=(day, cases, given, allowed) not in older)
                    break

    def bad_rates(self) -> Iterator[LiveFinding]:
        """Check the bad rate of each version's mature approved cases against its `max_bad_rate`."""
        for version in sorted(self._books.by_version.labels):
            sums = self._books.by_version.select([version])
            rates = approved_rates(sums)
            if (observed := rates["observed_rate"]) is None or rates["rows"] < FEWEST_OUTCOMES:
                continue
            policy, size = self._log.decider(version).policy, rates["rows"] / customer_effect(sums)
            # The limit is on the cases that are not flagged, so it is about the approved only if flagging declines.
            limit = None if policy.favourable else policy.limits.max_bad_rate
            if limit is not None and observed > limit and standard_score(observed * size, size, limit) > _critical_z(1):
                message = (
                    f"Version {version} is over its --max-bad-rate of {limit:.2%}: {observed:.2%} of its "
                    f"{rates['rows']:,} mature approved cases were bad. Retraining sets the cutoff again."
                )
                is_served = self._log.terms(version).fitted == self._log.terms(self._live).fitted
                command = self._retrain_command([version]) if is_served else None
                yield _finding("over_bad_rate", message, urgent=is_served or version == self._canary, command=command)

    def impact(self, audits: Mapping[str, Audit]) -> Iterator[LiveFinding]:
        """Yield a finding for each audited column in which a group fails the four-fifths rule."""
        is_served = self._log.model.version in (self._live, self._canary)
        for column, audit in audits.items():
            if groups := [
                row["group"] for row in audit["groups"] if row.get("adverse") and row["rows"] >= FEWEST_IN_BIN
            ]:
                message = (
                    f"By {column}, cases of {', '.join(f'“{group}”' for group in groups)} are approved less than four "
                    f"fifths as often as those of “{audit['reference']}”, and chance does not explain it."
                )
                yield _finding("adverse_impact", message, urgent=is_served)

    def releases(self) -> Iterator[LiveFinding]:
        if self._cheaper is not None:
            message = f"Version {self._cheaper} has proved cheaper than version {self._live}, and awaits release."
            yield _finding(
                "cheaper_version", message, command=self._command("promote", "--version", str(self._cheaper))
            )

    def _retrain_command(self, versions: Sequence[int]) -> str | None:
        """Return the command that retrains the live version, unless that has been done or the log cannot support it."""
        model = self._log.model
        alike = [version for version in versions if version not in self._books.unlike]
        coverages = (coverage_in(self._books.by_version.select([version]), model) for version in alike)
        # With two classes and nothing explored, `retrain` learns from the booked cases.
        unusable = (each.selective and (len(model.classes) > 2 or each["weighted"]) for each in coverages)
        if self._cheaper is not None or all(unusable):
            return None
        # A URL may hold a password, so it is left to the variable that the commands read.
        log = '"$BREAKEVEN_LOG"' if self._log.log.path is None else shlex.quote(str(self._log.log.path))
        return (
            f"{self._command('retrain')} --log {log}{' --calibration-only' * bool(model.provenance.imported)} --promote"
        )

    def _command(self, *words: str) -> str:
        location = self._log.registry.store.location
        registry = location if "://" in location else str(Path(location).resolve())
        return shlex.join(["breakeven", *words, "--name", self._log.model.name, "--registry", registry])


def _finding(code: str, message: str, *, urgent: bool = True, command: str | None = None) -> LiveFinding:
    return {"code": code, "message": message, "urgent": urgent, "command": command}


def _critical_z(tests: int) -> float:
    """Return the critical z-score of a one-sided test at `FALSE_ALARMS`, Bonferroni-corrected for several tests."""
    return NormalDist().inv_cdf(1 - FALSE_ALARMS / tests)


def _versions_in_words(versions: Sequence[int]) -> str:
    """Name the versions that share a fitted model.

    >>> _versions_in_words([2]), _versions_in_words([2, 3]), _versions_in_words([2, 3, 4, 7, 9])
    ('version 2', 'versions 2 and 3', '5 versions, from 2 to 9')
    """
    *others, last = versions
    if len(others) > 3:
        return f"{len(versions)} versions, from {versions[0]} to {last}"
    return f"versions {', '.join(map(str, others))} and {last}" if others else f"version {last}"
