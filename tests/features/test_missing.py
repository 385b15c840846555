import io
import json
import math
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

import breakeven
from breakeven import InputError
from breakeven.features.missing import MissingCode
from breakeven.registry.formats import UPGRADES
from breakeven.tables import read_table
from support.processes import cli
from support.traffic import ROW, client_of, predictions, samples

TERMS = {"target": "y", "positive": 1, "cost_fp": 0.25, "cost_fn": 1, "model": "logistic", "folds": 2}
FLAGS = [part for name, value in TERMS.items() for part in ("--" + name.replace("_", "-"), value)]
RELEASED = Path(__file__).parents[1] / "released/format-1/models"
CODES = ["NO HIT", "-999", "job=unknown"]


def bureau(seed=0, rows=400):
    """The table with codes in it, and the same with empty cells."""
    random = np.random.default_rng(seed)
    score, income = random.normal(650, 60, rows).round(), random.normal(50, 10, rows).round(3)
    y = (random.random(rows) < 1 / (1 + np.exp((score - 620) / 30))).astype(int)
    job = random.choice(["clerk", "nurse", None], rows).tolist()
    gaps = random.random((2, rows)) < 0.1
    empty = pl.DataFrame(
        {"bureau": np.where(gaps[0], np.nan, score), "income": np.where(gaps[1], np.nan, income), "job": job, "y": y}
    ).fill_nan(None)
    coded = empty.with_columns(
        pl.col("bureau").cast(pl.String).fill_null("NO HIT"),
        pl.col("income").fill_null(-999),
        pl.col("job").fill_null("Unknown"),
    )
    return coded, empty


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("missing")
    bureau()[0].write_csv(folder / "bureau.csv")
    breakeven.train(folder / "bureau.csv", **TERMS, missing=CODES, registry=folder / "models")
    return folder


@pytest.fixture(scope="module")
def expected():
    """For other rows, from a model that never met a code."""
    return breakeven.train(bureau()[1], **TERMS, registry=None).score(bureau(1)[1])["probability"].to_list()


def test_the_refusal_suggests_the_option_that_reads_the_table(folder, tmp_path):
    command = ["train", folder / "bureau.csv", *FLAGS, "--registry", tmp_path]
    assert '--missing "NO HIT"' in cli(*command).err
    result = cli(*command, "--missing", "NO HIT", "--missing", "income=-999")
    assert f'"NO HIT" read as missing in {bureau()[1]["bureau"].null_count()} row(s)' in " ".join(result.out.split())


def test_codes_are_empty_cells_in_python_and_in_files(folder, expected, tmp_path):
    model, coded = breakeven.load(registry=folder / "models"), bureau(1)[0]
    for rows in (coded, coded.to_pandas(), coded.to_dicts(), {"columns": coded.to_dict(as_series=False)}):
        assert model.score(rows)["probability"].to_list() == expected
    coded.write_csv(tmp_path / "new.csv")
    cli("score", tmp_path / "new.csv", "--output", tmp_path / "out.parquet", "--registry", folder / "models")
    assert pl.read_parquet(tmp_path / "out.parquet")["probability"].to_list() == expected


def test_codes_are_empty_cells_over_http_and_in_an_export(folder, expected, tmp_path):
    coded, empty = bureau(1)
    stores = ["--log", tmp_path / "log.db", "--registry", folder / "models"]
    with client_of(folder / "models", log=str(tmp_path / "log.db")) as client:
        answers = predictions(client, coded.to_dicts())
        assert [answer["probability"] for answer in answers] == expected
    with client_of(folder / "models") as client:
        alone = [predictions(client, [row])[0]["probability"] for row in coded.head(30).to_dicts()]
        assert alone == expected[:30]
        coded.write_ipc_stream(body := io.BytesIO())
        arrow = {"content-type": "application/vnd.apache.arrow.stream"}
        reply = client.post("/predict", content=body.getvalue(), headers=arrow).json()
        assert ([answer["probability"] for answer in reply["predictions"]], reply["warnings"]) == (expected, [])
    outcomes = pl.DataFrame({"decision_id": [answer["decision_id"] for answer in answers], "label": coded["y"]})
    outcomes.write_csv(tmp_path / "outcomes.csv")
    cli("outcomes", tmp_path / "outcomes.csv", *stores)
    cli("export", "--output", tmp_path / "export.parquet", *stores)
    assert pl.read_parquet(tmp_path / "export.parquet").sort(pl.all()).equals(empty.sort(pl.all()))


def test_compare_gives_each_version_its_own_codes(tmp_path):
    coded = bureau(1)[0]
    models = [breakeven.train(bureau()[0], **TERMS, missing=own, registry=tmp_path) for own in ("NO HIT", CODES)]
    compared = breakeven.compare(coded, registry=tmp_path)
    for model, side in zip(models, ("baseline", "candidate"), strict=True):
        risk = model.score(coded)["probability"].to_numpy()
        assert compared[side]["log_loss"] == pytest.approx(-np.log(np.where(coded["y"], risk, 1 - risk)).mean())


@pytest.mark.parametrize(
    ("cells", "code", "read"),
    [
        (["1", " no hit ", "2"], "NO HIT", [1, None, 2]),
        (["1.5", "-999.00", "-999"], "-999", [1.5, None, None]),
        (["1,5", "-999,0", "2"], "-999", [1.5, None, 2]),
        (["10%", "-1", "20%"], "-1", [0.1, None, 0.2]),
        (np.array([1, -999.9, 2], np.float32), "-999.9", [1, None, 2]),
        ([999_999_999, 1_000_000_000, 2], "999999999", [None, 1_000_000_000, 2]),
        (["00501", "0", "00000"], "00000", ["00501", "0", None]),
        (["true", "unknown", "false"], "unknown", [True, None, False]),
    ],
)
def test_the_spellings_of_a_code(cells, code, read):
    assert read_table(pl.DataFrame({"x": cells}), missing=[MissingCode("", code)]).frame["x"].to_list() == read


def test_a_bare_code_spares_the_target():
    model = breakeven.train(bureau()[1], **TERMS, missing=0, registry=None)
    assert model.classes == (0, 1)
    assert math.isnan(model.encode(model.example() | {"income": 0.0}).matrix[0, 1])


def test_a_code_is_never_a_cost():
    table = bureau()[1].with_columns(amount=pl.int_range(1, 401))
    model = breakeven.train(table, **TERMS | {"cost_fn": "amount"}, ignore="amount", missing=9999, registry=None)
    with pytest.raises(InputError, match="row 0, field amount"):
        model.predict(model.example() | {"amount": 9999})


@pytest.mark.parametrize(
    ("missing", "message"),
    [("buraeu=NO HIT", '"buraeu" is not a column'), ("job=", "a number or a word"), ({"job": "x"}, "a list of them")],
)
def test_a_code_that_cannot_be_meant(missing, message):
    with pytest.raises(InputError, match=message):
        breakeven.train(bureau()[0], **TERMS, missing=missing, registry=None)


def test_a_gap_that_training_never_had_in_an_optional_field_is_warned_of_and_counted(registry):
    """Training had many gaps in `income`, and none in `age` or `shop`."""
    rows = [ROW | {"income": None}, ROW | {"age": None}, ROW | {"age": "", "shop": None}]
    breakeven.policy(registry=registry, optional=["age", "shop"], promote=True)
    client = client_of(registry)
    warnings = client.post("/predict", json={"rows": rows}).json()["warnings"]
    assert [(w["row"], w["field"]) for w in warnings] == [(1, "age"), (2, "age"), (2, "shop")]
    assert {w["code"] for w in warnings} == {"unexpected_missing"}
    predictions(client, rows[1:2])
    counted = samples(client.get("/prometheus").text, "breakeven_unexpected_missing_total")
    assert +Counter(counted) == {("age", "loans", "2"): 3, ("shop", "loans", "2"): 1}
    with pytest.warns(breakeven.InputWarning) as caught:
        breakeven.load(registry=registry).score(rows)
    assert [str(each.message).rsplit(":", 1)[0] for each in caught] == [
        "unexpected_missing: age, in 2 row(s)",
        "unexpected_missing: shop, in 1 row(s)",
    ]


@pytest.mark.parametrize("name", ["trees", "blend", "classes", "votes"])
def test_a_released_version_warns_only_where_it_recorded_no_gaps_in_training(name):
    stored = json.loads((RELEASED / name / "versions/1/manifest.json").read_text())
    complete = [each["name"] for each in stored["schema"]["features"] if not each["missing"]]
    model = breakeven.load(name, registry=RELEASED)
    warnings = model.predict(model.example() | dict.fromkeys(set(model.schema.names) - {*model.policy.columns}))
    assert [each["field"] for each in warnings["warnings"]] == [n for n in complete if n not in model.policy.columns]


def test_a_released_import_did_not_record_the_rows_that_it_was_fitted_on():
    manifest = json.loads((RELEASED / "trees/versions/1/manifest.json").read_text())
    manifest["training"]["imported"] = {"library": "XGBoost", "calibrated": True, "largest_difference": 0}
    UPGRADES[1](manifest)
    assert {each["complete"] for each in manifest["schema"]["features"]} == {False}


def test_an_import_reads_codes_as_the_gaps_that_its_model_was_fitted_with():
    (_, seen), (coded, empty) = bureau(), bureau(1)
    columns = ["bureau", "income"]
    fitted = HistGradientBoostingClassifier(max_iter=20).fit(seen[columns].to_pandas(), seen["y"])
    terms = {name: TERMS[name] for name in ("target", "positive", "cost_fp", "cost_fn")}
    model = breakeven.import_model(fitted, held_out=coded, **terms, missing=CODES, calibrate=False, registry=None)
    theirs = fitted.predict_proba(empty[columns].to_pandas())[:, 1]
    np.testing.assert_allclose(model.score(coded)["probability"], theirs, atol=1e-9)
