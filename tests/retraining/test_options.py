"""The options that the user trained with survive any chain of retrainings, and still take effect."""

import shutil
import tomllib
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import breakeven
from breakeven.registry.versions import Destination
from breakeven.report.page import render
from support.processes import cli
from support.samples import LOANS
from support.traffic import applicants, client_of, labels_of, report

PREVALENCE = 0.05
OPTIONS = LOANS | {
    "model": "logistic",
    "folds": 2,
    "id": "id",
    "prevalence": PREVALENCE,
    "weight": "stands_for",
    "audit": ["region", "years"],
    "audit_bands": "years=40",
    "audit_reference": "region=north",
    "group": "customer",
    "where": "term == 36",
    "ignore": ["term", "note"],
    "missing": "note=none",
    "derive": "burden = amount / age",
    "test_share": 0.3,
    "reading": breakeven.ReadOptions(categorical=["note"]),
}
NOT_IN_REQUESTS = ["stands_for", "region", "years", "customer", "term", "note"]


def table(seed, rows=500):
    random = np.random.default_rng(seed)
    return applicants(rows, seed).with_columns(
        stands_for=random.integers(1, 4, rows),
        region=random.choice(["north", "south"], rows),
        years=random.integers(20, 70, rows),
        customer=pl.format(f"c{seed}-{{}}", pl.int_range(pl.len()) // 2),
        term=random.choice([36, 60], rows, p=[0.9, 0.1]),
        note=pl.lit("1"),
    )


def serve(stores, frame):
    with client_of(stores["registry"], log=stores["log"]) as client:
        labels_of(client, frame)
        report(client, frame)


def bad_rate(model):
    return np.average(model.evidence.test.classes, weights=model.evidence.test.weights)


@pytest.fixture
def stores(tmp_path):
    stores = {"registry": tmp_path / "models", "log": str(tmp_path / "log.db")}
    breakeven.train(table(0), **OPTIONS, registry=stores["registry"])
    serve(stores, table(1).drop(NOT_IN_REQUESTS))
    return stores


def test_a_chain_of_retrainings_keeps_every_option(stores, tmp_path):
    registry, log = stores["registry"], stores["log"]
    expected = breakeven.load(registry=registry).provenance.spec
    config = tomllib.loads(cli("show", "--config", "--registry", registry).out)

    def retrained(*data, **options):
        result = breakeven.retrain(*data, **options, registry=registry)
        breakeven.promote(version=result.model.version, force=True, registry=registry)
        live = breakeven.load(registry=registry)
        assert live.provenance.spec == expected
        assert not set(NOT_IN_REQUESTS) & set(live.schema.names)
        assert live.context.roles == {"customer": "group", "region": "audit", "years": "audit"}
        return live, result.comparison

    on_log, _ = retrained(log=log)
    assert bad_rate(on_log) == on_log.evidence.test.classes.mean() > 0.2
    assert "the rows lack region, so it is not audited" in on_log.provenance.remarks
    page = render(on_log)
    assert not [text for text in ("stands_for", "5.0% of cases", "term == 36") if text in page]
    assert tomllib.loads(cli("show", "--config", "--registry", registry).out) == config

    expected = replace(expected, cost_fp=0.3)
    assert breakeven.policy(registry=registry, cost_fp=0.3, promote=True).provenance.spec == expected

    on_table, _ = retrained(table(2).drop("note"))
    assert bad_rate(on_table) == pytest.approx(PREVALENCE)
    assert on_table.policy.audited("region").reference == "north"
    assert on_table.policy.audited("years").edges == (40,)
    assert "“stands_for” says how many cases each row stands for" in render(on_table)

    retrained(table(3), log=log)
    serve(stores, table(4))
    retrained(log=log, calibration_only=True)
    assert bad_rate(retrained(table(5), calibration_only=True)[0]) == pytest.approx(PREVALENCE)

    serve(stores, table(6))
    cli("export", "--output", tmp_path / "cases.csv", "--registry", registry, "--log", log)
    on_export, comparison = retrained(tmp_path / "cases.csv")
    assert bad_rate(on_export) == on_export.evidence.test.classes.mean() > 0.2
    # At the stated prevalence, no policy costs more than twice that.
    assert comparison["candidate"]["cost"]["per_row"] > 2 * PREVALENCE
    assert bad_rate(retrained(table(7))[0]) == pytest.approx(PREVALENCE)


def test_a_new_rule_can_read_the_table_of_a_retrained_version(stores, tmp_path):
    table(2).drop("note").write_csv(path := tmp_path / "new.csv")
    version = breakeven.retrain(path, registry=stores["registry"]).model.version
    rules = {"rules": {"low": {"when": "income < 20", "then": "bad"}}}
    revised = breakeven.policy(registry=stores["registry"], version=version, rules=rules, data=path)
    assert "income" in revised.evidence.test.columns


def test_a_weight_that_a_cost_reads_does_not_become_a_feature(tmp_path):
    stores = {"registry": tmp_path / "models", "log": str(tmp_path / "log.db")}
    first = breakeven.train(table(0), **OPTIONS | {"cost_fn": "stands_for"}, registry=stores["registry"])
    serve(stores, table(1))
    assert set(breakeven.retrain(**stores).model.schema.names) == set(first.schema.names)


@pytest.fixture
def edited(stores):
    """A registry whose live version has the options that release 0.2.0 stored after `retrain --log` and `policy`."""
    registry, model = stores["registry"], breakeven.retrain(**stores).model
    lost = {"weight": None, "prevalence": None, "audit": (), "audit_bands": (), "audit_reference": ()}
    record = replace(
        model.provenance,
        spec=replace(model.provenance.spec, **lost),
        columns=[column for column in model.provenance.columns if column.use != "audit"],
        retrained_from=None,
        skipped_options=(),
    )
    Destination(None, registry, promote=True, force=True).publish(replace(model, provenance=record))
    breakeven.policy(registry=registry, cost_fp=0.3, promote=True)
    return registry


def test_options_that_an_earlier_release_lost_are_restored(edited):
    model = breakeven.retrain(table(2), registry=edited).model
    assert model.provenance.spec == replace(breakeven.load(registry=edited, version=1).provenance.spec, cost_fp=0.3)
    assert bad_rate(model) == pytest.approx(PREVALENCE)
    assert "region" not in model.schema.names


def test_a_note_says_so_if_they_cannot_be_restored(edited):
    shutil.rmtree(next(edited.glob("*/versions/1")))
    remarks = breakeven.retrain(table(2), registry=edited).model.provenance.remarks
    assert "dropped any --weight, --prevalence and --audit from version 3" in remarks[0]
