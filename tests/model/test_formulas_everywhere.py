"""Derived features, `where` and rules, from training to each interface."""

import json
import math
import tomllib
from collections import Counter
from dataclasses import replace
from datetime import datetime, timedelta

import joblib
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

import breakeven
from breakeven import InputError
from breakeven.report.page import render
from support.bodies import arrow_stream, columns_of, tensors
from support.processes import cli
from support.samples import grades
from support.traffic import client_of, predictions, samples

pytestmark = pytest.mark.filterwarnings("ignore::breakeven.errors.InputWarning")

CARD = 4_111_111_111_111_111_000
DERIVE = [
    "burden = Debt / income",
    "night = hour(at) < 6",
    "abroad = country != home",
    "band = 'high' if burden > 0.5 else country",
]
RULES = {
    "rules": {
        "underage": {"when": "age < 18", "then": "bad", "text": "Under 18 <b>"},
        "staff": {"when": f"card in {list(range(CARD, CARD + 4000, 40))}", "then": "Good"},
        "child": {"when": "age < 17", "then": "good"},
        "namibia": {"when": "country == 'na' and probability > 0.1 and not verified", "then": "bad"},
        "stretched": {"when": "burden > 1.2 or age < 18", "then": "bad"},
        "ancient": {"when": "at < '1990-01-01'", "then": "bad"},
    }
}
OPTIONS = {"target": "status", "positive": "bad", "cost_fp": "debt * rate / 12", "cost_fn": "0.1 * debt", "folds": 3}
OPTIONS |= {"derive": DERIVE, "ignore": ["income", "age", "home"], "missing": ["income=-1"], "model": "logistic"}


def applications(rows=1500):
    random = np.random.default_rng(0)
    at = [datetime(2025, 1, 1) + timedelta(minutes=int(n)) for n in random.integers(0, 500_000, rows)]
    debt, income = random.integers(100, 900, rows), random.choice([-1, 0, *range(500, 2500, 50)], rows)
    night = np.array([moment.hour < 6 for moment in at])
    odds = np.exp(-3.5 + 3 * debt / np.maximum(income, 500) + 2 * night)
    countries = ["DE", "FR", "NA", None]
    return pl.DataFrame(
        {
            "card": CARD + random.permutation(rows),
            "at": [f"{moment:%d/%m/%Y %H:%M}" for moment in at],
            "debt": debt,
            "income": income,
            "rate": random.choice([0.2, 0.3], rows),
            "age": random.integers(15, 70, rows),
            "country": random.choice(countries, rows).tolist(),
            "home": random.choice(countries[:3], rows),
            "verified": random.random(rows) < 0.5,
            "status": np.where(random.random(rows) < odds / (1 + odds), "bad", "good"),
        }
    )


TABLE = applications()


def derived(row):
    """By hand."""
    burden = row["debt"] / row["income"] if row["income"] > 0 else None
    return {
        "burden": burden,
        "night": float(int(row["at"][11:13]) < 6),
        "abroad": row["country"] and float(row["country"] != row["home"]),
        "band": burden and ("high" if burden > 0.5 else row["country"]),
    }


def rule_of(row, probability, without=None):
    true = {
        "underage": row["age"] < 18,
        "staff": (row["card"] - CARD) % 40 == 0,
        "child": row["age"] < 17,
        "namibia": row["country"] == "NA" and probability > 0.1 and not row["verified"],
        "stretched": (derived(row)["burden"] or 0) > 1.2 or row["age"] < 18,
    }
    return next((name for name in true if true[name] and name != without), None)


def cost_of(row, label):
    return 0 if label == row["status"] else row["debt"] * (row["rate"] / 12 if label == "bad" else 0.1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formulas")
    TABLE.write_csv(folder / "loans.csv")
    breakeven.train(folder / "loans.csv", **OPTIONS, rules=RULES, registry=folder / "models")
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return breakeven.load(registry=folder / "models", version=1)


def test_requests_carry_raw_fields_and_reasons_name_the_derived(model):
    assert set(model.request.kinds) == set(TABLE.columns) - {"status"}
    assert set(model.schema.names) == {"debt", "rate", "country", "verified", "burden", "night", "abroad", "band"}
    rows = TABLE[:200].to_dicts()
    for row, prediction in zip(rows, model.predict(rows, reasons=8)["predictions"], strict=True):
        values = {reason["feature"]: reason["value"] for reason in prediction["reasons"]}
        assert values.items() >= derived(row).items()
        assert prediction["rule"] == rule_of(row, prediction["probability"])
        assert prediction["rule_text"] == ("Under 18 <b>" if row["age"] < 18 else None)


def test_test_rows_replayed_give_the_figures_of_metrics(folder, model):
    client, rows = client_of(folder / "models"), TABLE[model.evidence.test.positions].to_dicts()
    answers, metrics = predictions(client, rows), client.get("/metrics").json()
    pairs = list(zip(rows, answers, strict=True))
    counts = Counter((row["status"], answer["label"]) for row, answer in pairs)
    assert metrics["confusion_matrix"]["counts"] == [[counts[a, b] for b in model.classes] for a in model.classes]
    assert metrics["cost"]["total"] == pytest.approx(sum(cost_of(row, answer["label"]) for row, answer in pairs))

    def cost_without(name):
        total = 0
        for row, answer in pairs:
            rule, own = rule_of(row, answer["probability"], name), answer["probability"] >= answer["threshold"]
            total += cost_of(row, RULES["rules"][rule]["then"].lower() if rule else model.classes[own])
        return total

    decided, prices = Counter(answer["rule"] for answer in answers), metrics["rules"]
    for name, price in prices.items():
        assert price["rows"] == decided[name]
        assert price["saved"] == pytest.approx(cost_without(name) - metrics["cost"]["total"], abs=1e-9)
        assert price["saved_interval"][0] <= price["saved"] <= price["saved_interval"][1]
    alone = model.with_policy(rules={}).metrics()["cost"]["total"]
    assert sum(price["against_model"] for price in prices.values()) == pytest.approx(alone - metrics["cost"]["total"])
    assert {name for name, price in prices.items() if not price["rows"]} == {"child", "ancient"}
    assert (prices["child"]["hidden_by"], prices["ancient"]["never_true"]) == (["underage"], True)
    counted = samples(client.get("/prometheus").text, "breakeven_rule_decisions_total")
    assert sorted(counted.values()) == sorted(price["rows"] for price in prices.values())


def test_every_interface_gives_the_same_answer(folder, model, tmp_path):
    client, frame = client_of(folder / "models", log=str(tmp_path / "log.db")), TABLE[:300].drop("status")
    rows, dated = frame.to_dicts(), frame.with_columns(pl.col("at").str.to_datetime("%d/%m/%Y %H:%M", time_unit="ns"))
    zoned = dated.with_columns(pl.col("at").dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Kolkata"))
    arrow = dict.fromkeys(("content-type", "accept"), "application/vnd.apache.arrow.stream")
    outputs = client.post("/v2/models/loans/infer", json=tensors([row | {"card": str(row["card"])} for row in rows]))
    zoned.write_parquet(tmp_path / "zoned.parquet")
    frame.write_csv(tmp_path / "text.csv")
    for name in ("zoned.parquet", "text.csv"):
        cli("score", tmp_path / name, "--output", tmp_path / f"{name}.parquet", "--registry", folder / "models")
    answers = {
        "one by one": pl.DataFrame([predictions(client, [row])[0] for row in rows], infer_schema_length=None),
        "iso": pl.DataFrame(predictions(client, json.loads(zoned.write_json())), infer_schema_length=None),
        "columns": pl.DataFrame(
            client.post("/predict", json={"columns": columns_of(rows)}).json()["predictions"], infer_schema_length=None
        ),
        "arrow": pl.from_arrow(
            pa.ipc.open_stream(
                client.post("/predict", content=arrow_stream(zoned.to_arrow()), headers=arrow).content
            ).read_all()
        ),
        "v2": pl.DataFrame({o["name"]: o["data"] for o in outputs.json()["outputs"]}).with_columns(
            pl.col("rule").replace("", None)
        ),
        "pandas": model.score(dated.to_pandas()),
        "objects": model.score(dated.to_dicts()),
        "parquet": pl.read_parquet(tmp_path / "zoned.parquet.parquet"),
        "csv": pl.read_parquet(tmp_path / "text.csv.parquet"),
    }
    fields = ("probability", "threshold", "label", "rule")
    expected = model.score(rows).select(fields)
    assert [name for name, answer in answers.items() if not answer.select(fields).equals(expected)] == []
    estimator = joblib.load(next((folder / "models").rglob("estimator.joblib")))
    assert estimator.predict_proba(frame.to_pandas())[:, 1] == pytest.approx(expected["probability"].to_numpy())

    logged = client.get("/decisions?limit=300").json()["decisions"]
    assert Counter(found["rule"] for found in logged) == Counter(expected["rule"])
    assert set(client.get("/drift").json()["features"]) == set(model.schema.names)
    assert client.post("/predict", json={"rows": [client.get("/models/loans").json()["example"]]}).status_code == 200


def test_no_route_page_or_summary_shows_a_card_that_any_formula_names(tmp_path):
    one, few = f"card == '{CARD + 1}'", f"card in [{CARD + 2}, {CARD + 3}]"
    costs = {"cost_fp": f"9 if {one} else 1", "cost_fn": "debt / 100", "explore": f"0 if {few} else 0.01"}
    codes = {"reasons": {"R1": {"text": "Staff", "features": ["staff"], "when": one}}}
    stored = {"registry": tmp_path / "models", "name": "loans"}
    options = OPTIONS | costs | {"derive": f"staff = {few} or debt > 800", "where": f"not {one}"}
    breakeven.train(TABLE, **options, reason_codes=codes, **stored)
    (tmp_path / "rules.toml").write_text(f'[rules.stolen]\nwhen = "{few} or {one} or debt > 5000"\nthen = "bad"')
    registry = ("--registry", stored["registry"])
    release = cli("policy", "--rules", tmp_path / "rules.toml", "--promote", *registry)
    assert release.status == 0, release.err
    paths = ("/metrics", "/threshold", "/models/loans", "/models/loans/report", "/models/loans/report/live")
    with client_of(stored["registry"], log=str(tmp_path / "log.db")) as client:
        predictions(client, TABLE[:40].drop("status").to_dicts())
        texts = {path: client.get(path).raise_for_status().text for path in paths}
    texts |= {"release": release.out + release.err, "show": cli("show", *registry).out}
    texts["notebook"] = breakeven.load(**stored)._repr_html_()
    assert [name for name, text in texts.items() if str(CARD)[:14] in text] == []
    assert (
        json.loads(texts["/metrics"])["rules"]["stolen"]["when"]
        == "card in [2 values] or card == [hidden] or debt > 5000"
    )

    # Older versions stored the card in their reasons for leaving rows out.
    model = breakeven.load(**stored)
    older = replace(model.provenance, left_out={f"where not {one} is false": 1})
    assert "Rows where not card == [hidden] is false: 1" in render(replace(model, provenance=older))


def test_no_customer_is_in_what_is_served_about_the_rules(folder, model):
    client, page = client_of(folder / "models"), render(model)
    texts = [client.get(path).text for path in ("/metrics", "/threshold", "/models/loans", "/openapi.json")]
    assert not any(str(CARD)[:14] in text for text in (page, *texts))
    assert all(
        words in page for words in ("card in [100 values]", "Under 18 &lt;b&gt;", "hidden by underage", "never fires")
    )
    assert "hidden by underage" in cli("show", "--registry", folder / "models").out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"at": "soon"}, "field at: must be a date"),
        ({"verified": "maybe"}, "must be true or false"),
        ({"rate": None}, "field rate: is missing, but the costs"),
        ({"card": [1]}, "field card"),
    ],
)
def test_a_field_that_a_formula_cannot_read_is_refused(model, change, message):
    with pytest.raises(InputError, match=message):
        model.predict(TABLE.row(0, named=True) | change)


def test_rules_change_without_a_refit(tmp_path):
    TABLE.write_csv(data := tmp_path / "loans.csv")
    first = breakeven.train(data, **OPTIONS, threshold=0.3, registry=tmp_path / "models")
    (rules := tmp_path / "rules.toml").write_text(
        '[rules.poor]\nwhen = "missing(income) or home == \'FR\'"\nthen = "bad"'
    )
    second = breakeven.policy(rules=rules, data=data, registry=tmp_path / "models")
    before, after = first.score(TABLE), second.score(TABLE)
    assert after["probability"].equals(before["probability"])
    assert second.policy.threshold == 0.3
    assert after["rule"].is_not_null().equals((TABLE["income"] == -1) | (TABLE["home"] == "FR"))

    # The stored scores know the texts that the first rule did not name, and hold none of them.
    other = {"rules": {"german": {"when": "HOME == 'de'", "then": "good"}}}
    third = breakeven.policy(version=2, rules=other, cost_fn="0.2 * debt", registry=tmp_path / "models")
    assert third.metrics()["rules"]["german"]["rows"] == (TABLE[third.evidence.test.positions]["home"] == "DE").sum()
    assert breakeven.policy(version=3, cost_fp=9, registry=tmp_path / "models").policy.rules == third.policy.rules
    config = tomllib.loads(cli("show", "--config", "--version", 3, "--registry", tmp_path / "models").out)
    assert breakeven.train(data, **config, registry=None).score(TABLE).equals(third.score(TABLE))
    result = breakeven.compare(data, baseline=1, candidate=3, registry=tmp_path / "models")
    assert result["candidate"]["cost"]["total"] == pytest.approx(third.metrics()["cost"]["total"])

    without_data = breakeven.policy(rules=rules, registry=tmp_path / "models")
    assert without_data.score(TABLE).equals(after)
    assert (list(second.metrics()["rules"]), without_data.metrics()["rules"]) == (["poor"], {})


def test_where_keeps_rows_before_the_labels_are_read():
    table = TABLE.with_columns(pl.when(pl.col("age") > 60).then(pl.lit("open")).otherwise("status").alias("status"))
    model = breakeven.train(table, **OPTIONS, where="status != 'open' and burden < 1", registry=None)
    kept = [row["status"] != "open" and (derived(row)["burden"] or math.inf) < 1 for row in table.iter_rows(named=True)]
    assert sorted(np.concatenate([scores.positions for scores in model.evidence])) == np.flatnonzero(kept).tolist()
    assert sum(model.provenance.left_out.values()) == kept.count(False)


def test_derived_columns_do_not_make_plain_rows_look_like_copies():
    random = np.random.default_rng(0)
    table = pl.DataFrame(
        {"a": random.integers(1, 9, 900), "b": random.integers(1, 9, 900), "y": random.random(900) < 0.3}
    )
    derive = {f"c{n}": f"(a + {n}) / b" for n in range(8)}
    options = {"target": "y", "positive": True, "cost_fp": 1, "cost_fn": 2, "model": "logistic", "registry": None}
    assert breakeven.train(table, derive=derive, **options).provenance.left_out == {}


def test_a_derived_number_can_be_a_category_and_an_audit():
    derive = {"day": "weekday(at)", "young": "'yes' if age < 30 else 'no'"}
    reading = breakeven.ReadOptions(categorical="day")
    options = OPTIONS | {"derive": derive, "audit": "young", "reading": reading, "registry": None}
    model = breakeven.train(TABLE[:1000], test=TABLE[1000:], **options)
    assert model.schema.features[-1].known_levels == tuple("1234567")
    assert [group["group"] for group in model.metrics()["audit"]["young"]["groups"]] == ["no", "yes"]
    assert "age" not in model.request.kinds


def test_an_import_takes_derived_inputs_and_rules():
    ratio = TABLE.select(ratio=pl.col("debt") / pl.col("age"))
    fitted = HistGradientBoostingClassifier(max_iter=5).fit(ratio.to_pandas(), TABLE["status"].to_numpy())
    options = {"target": "status", "positive": "bad", "cost_fp": 1, "cost_fn": 3, "calibrate": False, "registry": None}
    rules = {"rules": {"underage": RULES["rules"]["underage"]}}
    scored = breakeven.import_model(fitted, held_out=TABLE, derive="ratio = debt / age", rules=rules, **options).score(
        TABLE
    )
    assert scored["probability"].to_numpy() == pytest.approx(fitted.predict_proba(ratio.to_pandas())[:, 0])
    assert scored["rule"].count() == (TABLE["age"] < 18).sum()


def test_with_more_classes_a_rule_sees_the_highest_probability():
    rules = {"rules": {"unsure": {"when": "probability < 0.6", "then": "c"}}}
    scored = breakeven.train(grades(), target="grade", rules=rules, model="logistic", registry=None).score(grades())
    unsure = scored.select(pl.max_horizontal("^probability_.*$") < 0.6).to_series()
    assert 0 < unsure.sum() == scored.filter(unsure, label="C", rule="unsure").height == scored["rule"].count()


def test_a_cap_is_stored_asked_about_and_kept(registry):
    costs = {
        "actions": {"pass": {"good": 0, "bad": 10}, "review": {"good": 1, "bad": 3}, "stop": {"good": 4, "bad": 0}}
    }
    breakeven.policy(costs=costs, max_rate="review=0.05", registry=registry)
    kept = breakeven.policy(
        version=2, rules={"rules": {"sure": {"when": "probability > 0.9", "then": "stop"}}}, registry=registry
    )
    assert 0.04 < kept.threshold()["action_rates"]["review"] <= 0.05
    wider = client_of(registry).get("/threshold?version=3&max_rate=review=0.1").json()
    assert 0.09 < wider["action_rates"]["review"] <= 0.1
    assert (
        0
        < wider["max_rate"]["review"]["worth_of_one_more"]
        < kept.threshold()["max_rate"]["review"]["worth_of_one_more"]
    )
    assert "One more would save" in render(kept)
    assert "max_rate" not in breakeven.policy(version=3, no_limits=True, registry=registry).threshold()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"derive": "debt = income"}, "already a column"),
        ({"derive": "debt / income"}, "must be NAME = FORMULA"),
        ({"derive": "one = 1"}, "reads no column"),
        ({"derive": "leak = status == 'bad'"}, "uses the target"),
        ({"derive": ["a = b", "b = debt"]}, '"b" is not a column'),
        ({"where": "debt < 0"}, "true of no row"),
        ({"cost_fp": "debt / (age - 20)"}, r"row \d+: debt, age gives no finite cost"),
        ({"rules": {"rules": {"x": {"when": "status == 'bad'", "then": "bad"}}}}, "uses the target"),
        ({"rules": {"rules": {"x": {"when": "age < 18", "then": "no"}}}}, r"\[rules.x\] .* the choices are: good, bad"),
        ({"rules": {"rules": {"x": {"when": "age << 18", "then": "bad"}}}}, r"\[rules.x\] when, at character 1"),
        ({"rules": {"rules": {"x": {"if": "age < 18", "then": "bad"}}}}, "must hold when"),
        ({"rules": {"rule": {}}}, r"\[rules.NAME\] tables"),
    ],
)
def test_what_makes_no_sense_is_refused_before_the_fit(options, message):
    with pytest.raises(InputError, match=message):
        breakeven.train(TABLE, **OPTIONS | options, registry=None)
