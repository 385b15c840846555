"""The sums that a server keeps: it reads only what has changed, and answers as a fresh reading of the log does."""

import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import breakeven
from breakeven.api.serving import worker
from breakeven.log import periods
from breakeven.log.storage import changes, entries, scans
from breakeven.log.storage.decision_log import DecisionLog
from breakeven.log.storage.entries import OutcomeEntry
from breakeven.log.storage.outcomes import append_outcomes
from breakeven.monitoring.live import books, kept, stretches
from breakeven.monitoring.live.ledger import Ledger
from breakeven.stats.binned_auc import histogram_terms, ranking_of
from breakeven.stats.running_sums import RunningSums
from support.traffic import applicants, client_of, eventually, predictions, report

CASES, STRETCH = applicants(60), 20
LIVE = "/models/amounts/metrics/live"


def flat(value, path=""):
    """A reply's leaves by their paths, so that two replies can be compared to within rounding."""
    if not isinstance(value, dict | list):
        return {path: value}
    inner = value.items() if isinstance(value, dict) else enumerate(value)
    return {name: leaf for key, part in inner for name, leaf in flat(part, f"{path}/{key}").items()}


class Reader:
    """A server of a model that has no label delay, with three stretches of cases in its log."""

    def __init__(self, client, registry, location, monkeypatch):
        self.client, self.registry, self.location, self.monkeypatch = client, registry, location, monkeypatch
        self.priced, price = [], books.Pricer.price
        monkeypatch.setattr(books.Pricer, "price", lambda *args: self.priced.append(len(args[1])) or price(*args))

    def decide(self, cases, seconds_ago=0):
        with self.monkeypatch.context() as patch:
            patch.setattr(entries, "time", SimpleNamespace(time=lambda: time.time() - seconds_ago))
            return [row["decision_id"] for row in predictions(self.client, cases.to_dicts(), "/models/amounts/predict")]

    def cases_read(self, **query):
        """Ask the server, check its answer against a fresh reading, and count the cases that it had to read."""
        self.priced.clear()
        figures, read = self.client.get(LIVE, params=query).json(), sum(self.priced)
        fresh = breakeven.live(self.location, "amounts", registry=self.registry, **query)
        assert flat(figures) == pytest.approx(flat(fresh))
        return read


@pytest.fixture
def reader(shared_registry, location, monkeypatch):
    monkeypatch.setattr(scans, "PAGE_ROWS", STRETCH)
    monkeypatch.setattr(stretches, "STRETCH_CASES", STRETCH)
    monkeypatch.setattr(worker, "ERASURE_POLL_SECONDS", 0.05)
    with client_of(shared_registry, log=location) as client:
        yield Reader(client, shared_registry, location, monkeypatch)


def test_only_the_stretches_that_a_decision_or_an_outcome_touches_are_read_again(reader):
    reader.decide(CASES)
    report(reader.client, CASES[1:])
    assert [reader.cases_read(by="day"), reader.cases_read(by="day")] == [60, 0]
    report(reader.client, CASES[0])
    assert reader.cases_read(by="day") == STRETCH
    # A resubmission arrives in the last stretch, and changes a case of the first.
    reader.decide(CASES[0].with_columns(pl.col("amount") * 2))
    assert 2 * STRETCH <= reader.cases_read(by="day") < 3 * STRETCH


@pytest.mark.parametrize(("remembered", "read"), [(100, 21), (5, 61)])
def test_a_decision_that_commits_behind_later_ones_is_found(reader, monkeypatch, remembered, read):
    monkeypatch.setattr(changes, "REMEMBERED_KEYS", remembered)
    reader.decide(CASES)
    reader.cases_read()
    reader.decide(applicants(1, seed=2), seconds_ago=600)
    assert reader.cases_read() == read


@pytest.mark.parametrize(("remembered", "read"), [(100, 20), (5, 60)])
def test_an_outcome_that_commits_behind_later_ones_is_found(reader, monkeypatch, remembered, read):
    if reader.location.endswith(".db"):
        pytest.skip("SQLite has one writer at a time")
    monkeypatch.setattr(changes, "REMEMBERED_KEYS", remembered)
    first, *_ = reader.decide(CASES)
    with closing(DecisionLog(reader.location)) as log, log.reading() as connection:
        append_outcomes(log._queries, time.time(), connection, [OutcomeEntry(first, '"bad"')])
        report(reader.client, CASES[1:])
        reader.cases_read()
    assert reader.cases_read() == read


def test_a_case_that_is_resubmitted_during_a_call_counts_once(reader, monkeypatch):
    reader.decide(CASES)
    latest = reader.client.get("/decisions", params={"limit": 60}).json()["decisions"]
    case = next(row for row in latest[STRETCH:] if row["label"] == "good")
    reader.decide(applicants(1, seed=2))
    reader.cases_read()
    reader.decide(applicants(1, seed=3))
    begin = kept.KeptSums.begin

    def begin_and_resubmit(*args):
        begin(*args)
        reader.decide(CASES.filter(id=case["id"]).with_columns(pl.col("amount") * 1000))

    with monkeypatch.context() as patch:
        patch.setattr(kept.KeptSums, "begin", begin_and_resubmit)
        assert reader.client.get(LIVE).json()["decisions"] == 62
    reader.cases_read()


def test_a_log_that_is_restored_from_a_backup_and_grows_back_is_read_again(reader):
    if not reader.location.endswith(".db"):
        pytest.skip("this uses SQLite's backups")
    reader.decide(CASES)
    with closing(sqlite3.connect(reader.location)) as log, closing(sqlite3.connect(":memory:")) as backup:
        log.backup(backup)
        report(reader.client, CASES[0])
        reader.cases_read()
        backup.backup(log)
    report(reader.client, CASES[59])
    assert reader.cases_read() == 60


def test_a_log_file_that_is_replaced_gives_an_error_and_no_old_figures(reader, tmp_path):
    if not reader.location.endswith(".db"):
        pytest.skip("PostgreSQL has no such file")
    reader.decide(CASES)
    reader.cases_read()
    DecisionLog(str(other := tmp_path / "other.db"), create=True).close()
    other.replace(reader.location)
    assert reader.client.get(LIVE).status_code == 503


def test_an_erasure_empties_the_memory_of_a_server_that_nobody_asks(reader):
    reader.decide(CASES)
    reader.cases_read()
    breakeven.purge(reader.location, id=CASES["id"][0])
    eventually(lambda: not reader.client.app.worker.kept_sums._queries)
    assert reader.cases_read() == 59


def test_an_erasure_is_not_hidden_by_a_late_decision_that_restores_the_count(reader, monkeypatch):
    monkeypatch.setattr(changes, "REMEMBERED_KEYS", 5)
    monkeypatch.setattr(kept.KeptSums, "forget_if_erased", lambda self: None)
    reader.decide(CASES)
    reader.cases_read()
    breakeven.purge(reader.location, id=CASES["id"][0])
    reader.decide(applicants(1, seed=2), seconds_ago=600)
    assert reader.cases_read() == 60


def test_a_period_that_moves_with_the_clock_reads_only_its_edge(reader, monkeypatch):
    for hours, cases in zip((9, 8, 7, 6, 5, 4), CASES.iter_slices(10), strict=True):
        reader.decide(cases, seconds_ago=3600 * hours)
    assert reader.cases_read(since="570min") == 60
    monkeypatch.setattr(periods, "time", SimpleNamespace(time=lambda: time.time() + 3600))
    assert reader.cases_read(since="570min") == 10
    until = datetime.fromtimestamp(time.time() - 6.5 * 3600, UTC).isoformat()
    assert [reader.cases_read(until=until), reader.cases_read(until=until)] == [30, 0]


def test_a_retry_without_an_id_counts_once_where_a_stretch_would_end(reader):
    reader.decide(CASES[:40].drop("id"))
    reader.cases_read()
    reader.decide(CASES[30:40].drop("id"))
    assert reader.cases_read() == 40


def test_neighbouring_stretches_are_joined_to_stay_within_the_memory_limit(reader, monkeypatch):
    monkeypatch.setattr(kept, "MOST_BYTES", 2)
    monkeypatch.setattr(Ledger, "size_in_bytes", lambda self: 0.5)
    reader.decide(CASES)
    report(reader.client, CASES[1:])
    assert [reader.cases_read(), reader.cases_read()] == [60, 0]
    report(reader.client, CASES[0])
    assert reader.cases_read() == 2 * STRETCH


def test_sums_that_do_not_fit_in_memory_are_read_each_time(reader, monkeypatch):
    monkeypatch.setattr(kept, "MOST_BYTES", 0)
    reader.decide(CASES)
    assert [reader.cases_read(), reader.cases_read()] == [60, 60]


def test_histograms_of_different_resolutions_merge_into_the_auc_of_all_their_rows():
    random = np.random.default_rng(0)
    scores = random.beta(1, 8, 60_000)
    positive, whole = random.random(len(scores)) < scores, RunningSums(detail="bin")
    for rows in np.split(np.arange(len(scores)), [100, 30_000, 59_000]):
        part = RunningSums(detail="bin")
        part.add(histogram_terms(scores[rows], positive[rows], np.ones(len(rows))))
        part.coarsen(stretches.MOST_BINS)
        assert len(part.table) <= stretches.MOST_BINS
        whole.merge(part)
    assert ranking_of(whole.table).auc == pytest.approx(roc_auc_score(positive, scores), abs=1e-5)
