"""A null in a field that the data always had is refused, through every interface."""

import asyncio
import io
import json
import shutil
from pathlib import Path

import httpx
import joblib
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import breakeven
from breakeven.batch import partition_scorer, score_folder
from support.processes import cli
from support.samples import LOANS, loans
from support.traffic import ROW, applicants, client_of, count_rows, counted, labels_of, report, tensors

QUICK = {**LOANS, "model": "logistic", "folds": 2}
FORMAT_2 = Path(__file__).parent.parent / "released" / "format-2" / "models"


def refused(model, row=ROW):
    """The fields in which a null is refused."""
    errors = model.score([row | {name: None} for name in model.request.kinds])["error"]
    return {name for name, error in zip(model.request.kinds, errors, strict=True) if error}


def without(frame, name, rows):
    return frame.with_columns(pl.when(~pl.int_range(pl.len()).is_in(list(rows))).then(name).alias(name))


def rules(**conditions):
    return {"rules": {name: {"when": when, "then": "bad"} for name, when in conditions.items()}}


@pytest.fixture
def registry(tmp_path):
    breakeven.train(loans(), **QUICK, name="loans", registry=tmp_path / "models")
    return tmp_path / "models"


def test_every_spelling_of_no_value_is_refused_whatever_reads_the_field():
    frame = loans().with_columns(limit=pl.col("age") * 100, country=pl.col("shop"), opened=pl.date(2020, 1, 2))
    model = breakeven.train(
        frame,
        **QUICK,
        ignore=["limit", "country"],
        derive=["used = amount / limit"],
        rules=rules(blocked='country == "xx" or opened > "2030-01-01"'),
        missing=["-999", "no hit"],
        registry=None,
    )
    row = ROW | {"limit": 4000, "country": "s1", "opened": "2020-01-02"}
    assert refused(model, row) == {"amount", "age", "shop", "owner", "limit", "country", "opened"}
    for name in ("age", "shop", "limit", "country", "opened"):
        for gap in (None, "", "NA", "No Hit", *[-999] * (name != "opened")):
            with pytest.raises(breakeven.InputError, match=f"row 1, field {name}: is missing.*--optional"):
                model.predict([row, row | {name: gap}])
    with pytest.raises(breakeven.InputError, match="field limit: is missing"):
        model.predict(pl.DataFrame([row | {"limit": np.nan}]))
    # A derived value that is missing is no null in the request.
    assert model.predict(row | {"limit": 0})["warnings"][0]["field"] == "used"


def test_a_null_in_a_test_row_is_enough():
    model = breakeven.train(loans(), test=without(loans(200, seed=1), "age", [3]), **QUICK, registry=None)
    assert refused(model) == {"amount", "shop", "owner"}


def test_every_protocol_refuses_and_nothing_is_logged_or_counted(registry, tmp_path):
    rows, log, stream = (
        [ROW | {"income": 1.0}, ROW | {"income": 1.0, "age": None}],
        str(tmp_path / "log.db"),
        io.BytesIO(),
    )
    pl.DataFrame(rows).write_ipc_stream(stream)
    with client_of(registry, log=log) as client:
        replies = [
            client.post("/predict", json={"rows": rows[1:]}),
            client.post("/predict", json={"rows": rows}, headers={"Idempotency-Key": "k"}),
            client.post("/predict", json={"rows": rows[:1] * 30_000 + rows[1:]}),
            client.post("/predict", json={"columns": pl.DataFrame(rows).to_dict(as_series=False)}),
            client.post(
                "/predict", content=stream.getvalue(), headers={"Content-Type": "application/vnd.apache.arrow.stream"}
            ),
            client.post("/v2/models/loans/infer", json=tensors([row | {"owner": "true"} for row in rows])),
        ]
        assert [reply.status_code for reply in replies] == [422] * 6
        assert all("field age: is missing" in reply.text for reply in replies)
        assert [reply.json()["error"]["details"][0]["row"] for reply in replies[:5]] == [0, 1, 30_000, 1, 1]
        assert counted(client) == count_rows(log, "decisions") == 0

        async def together():
            async with httpx.AsyncClient(
                transport=httpx.ASGITransport(client.app), base_url="http://localhost"
            ) as caller:
                return await asyncio.gather(*(caller.post("/predict", json={"rows": [row]}) for row in rows * 4))

        assert [reply.status_code for reply in client.portal.call(together)] == [200, 422] * 4
        assert counted(client) == count_rows(log, "decisions") == 4
    with pytest.raises(breakeven.InputError, match="field age: is missing"):
        joblib.load(registry / "loans/versions/1/estimator.joblib").predict(pl.DataFrame(rows))


def test_openapi_says_which_fields_may_be_null(registry):
    def nullable():
        fields = client_of(registry).get("/openapi.json").json()["components"]["schemas"]["loans.Row"]["properties"]
        return {name for name in ROW if '"null"' in json.dumps(fields[name])}

    assert nullable() == {"income", "purpose"}
    breakeven.policy(registry=registry, rules=rules(thin="missing(age)"), data=loans(), promote=True)
    assert nullable() == set(ROW)


def test_only_a_rule_that_reads_no_probability_can_decide_such_a_row():
    given = rules(likely="probability > 0 and amount > 5000", thin="missing(age)", unsure="probability > 0")
    model = breakeven.train(loans(), **QUICK, rules=given, registry=None)
    assert model.predict(ROW | {"age": None, "shop": None})["predictions"][0]["rule"] == "thin"
    for row in (ROW | {"shop": None}, ROW | {"age": None, "amount": 6000}):
        with pytest.raises(breakeven.InputError, match="is missing"):
            model.predict(row)


def test_score_leaves_such_rows_empty_and_says_why(tmp_path):
    options = QUICK | {"cost_fn": "amount / 1000", "points": 600}
    model = breakeven.train(loans(), **options, registry=tmp_path / "models")
    whole = loans(20, seed=1)
    frame = without(without(whole, "age", [2, 3]), "amount", [3, 7])
    with pytest.warns(breakeven.InputWarning, match="undecided: (age|amount), in 2 row"):
        scored = model.score(frame, reasons=2)
    causes = {row: error.split()[0] for row, error in enumerate(scored["error"]) if error}
    assert causes == {2: "age", 3: "amount", 7: "amount"}
    assert scored.drop("error")[[2, 3, 7]].null_count().row(0) == (3,) * (scored.width - 1)
    assert_frame_equal(
        scored.filter(pl.col("error").is_null()), model.score(whole.filter(scored["error"].is_null()), reasons=2)
    )
    assert model.score(frame[[2]], reasons=2).schema == model.score(whole, reasons=2).schema == scored.schema

    frame.write_csv(tmp_path / "in.csv")
    arguments = ("score", tmp_path / "in.csv", "--output", tmp_path / "out.csv", "--registry", tmp_path / "models")
    assert "Warning: age, in 2 row(s)" in cli(*arguments).out
    assert pl.read_csv(tmp_path / "out.csv")["error"].equals(scored["error"])
    (tmp_path / "in").mkdir()
    frame[:2].write_parquet(tmp_path / "in/a.parquet")
    frame[2:].write_parquet(tmp_path / "in/b.parquet")
    assert {warning["code"] for warning in score_folder(model, tmp_path / "in", tmp_path / "out")[1]} == {"undecided"}
    assert pl.read_parquet(tmp_path / "out")["error"].equals(scored["error"])
    meta, partition = (partition_scorer(model)(frame.to_pandas().head(rows)) for rows in (0, 20))
    assert meta.dtypes.equals(partition.dtypes)
    assert pa.array(partition["points"]).to_pylist() == scored["points"].to_list()


def test_a_fault_after_an_undecided_row_keeps_its_row_number():
    model = breakeven.train(loans(), **QUICK | {"cost_fn": "1000 / amount"}, registry=None)
    with pytest.raises(breakeven.InputError, match="row 2, field amount: gives no finite cost"):
        model.score([ROW | {"age": None}, ROW, ROW | {"amount": 0}])


def test_compare_leaves_such_rows_out_of_both_sides(registry, tmp_path):
    breakeven.policy(registry=registry, optional="age", cost_fp=0.5, promote=True)
    frame, log = without(applicants(300), "age", range(12)), str(tmp_path / "log.db")
    with client_of(registry, log=log) as client:
        labels_of(client, frame)
        report(client, frame)
    sides = {"baseline": 2, "candidate": 1, "registry": registry}
    expected = breakeven.compare(frame[12:], **sides)
    for result in (breakeven.compare(frame, **sides), breakeven.compare(log=log, **sides)):
        assert result["rows"] == 288
        assert result["difference"]["total"] == pytest.approx(expected["difference"]["total"])
        assert any("left out: 12" in remark and "null" in remark for remark in result["remarks"])
    with pytest.raises(breakeven.InputError, match="every row has a null"):
        breakeven.compare(frame[:12], **sides)


def test_optional_survives_policy_and_retraining(tmp_path):
    registry, log = tmp_path / "models", str(tmp_path / "log.db")
    frame = loans().with_columns(note=pl.lit("the same"))
    model = breakeven.train(frame, **QUICK, optional=["AGE", "note"], registry=registry)
    assert refused(model) == {"amount", "shop", "owner"}
    assert cli("policy", "--optional", "shop", "--promote", "--registry", registry).status == 0
    assert refused(breakeven.policy(registry=registry, cost_fp=0.3, promote=True)) == {"amount", "owner"}
    with client_of(registry, log=log) as client:
        labels_of(client, applicants(400))
        report(client, applicants(400))
    from_log = breakeven.retrain(log=log, registry=registry).model
    assert (refused(from_log), from_log.provenance.spec.optional) == ({"amount", "owner"}, ("AGE", "note", "shop"))
    assert refused(breakeven.retrain(loans(seed=2), registry=registry).model) == {"amount", "owner"}
    for call in (breakeven.policy, lambda **o: breakeven.train(loans(), **QUICK, **o)):
        with pytest.raises(breakeven.InputError, match=r'optional="aeg" is not a column'):
            call(optional="aeg", registry=registry)


def test_a_derived_column_stands_for_its_fields():
    model = breakeven.train(loans(), **QUICK, derive="burden = amount / age", optional="burden", registry=None)
    assert refused(model) == {"shop", "owner"}


def test_a_release_that_newly_refuses_nulls_needs_force(registry):
    complete = loans(seed=1).drop_nulls("income")
    assert refused(breakeven.retrain(complete, calibration_only=True, registry=registry).model) == set(ROW) - {
        "income",
        "purpose",
    }
    version = breakeven.retrain(without(complete, "age", [5]), registry=registry).model.version
    stopped = cli("promote", "--version", version, "--registry", registry)
    assert stopped.status == 2
    assert "income is not optional, and the data always had it" in " ".join(stopped.err.split())
    forced = cli("promote", "--version", version, "--force", "--registry", registry)
    assert "these may now be null: age" in forced.out


def test_dropping_the_rule_that_took_a_null_needs_force(tmp_path):
    breakeven.train(loans(), **QUICK, rules=rules(thin="missing(age)"), registry=tmp_path)
    with pytest.raises(breakeven.InputError, match="age is not optional"):
        breakeven.policy(registry=tmp_path, rules={"rules": {}}, promote=True)


def test_a_column_that_policy_adds_is_required_if_the_data_always_had_it(tmp_path):
    frame = without(loans().with_columns(limit=pl.col("age"), other=pl.col("age")), "other", [0])
    breakeven.train(frame, **QUICK, ignore=["limit", "other"], registry=tmp_path)
    model = breakeven.policy(registry=tmp_path, rules=rules(over="limit + other > 999"), data=frame)
    assert refused(model, ROW | {"limit": 1, "other": 1}) == {"amount", "age", "shop", "owner", "limit"}


def test_every_field_is_optional_in_a_released_version_also_after_policy(tmp_path):
    registry = shutil.copytree(FORMAT_2, tmp_path / "models")
    old = breakeven.load("card", registry=registry)
    new = breakeven.policy("card", registry=registry, optional="age", promote=True)
    rows = [old.example() | change for change in ({"age": None}, {"shop": None}, {"shop": "new"})]
    assert new.predict(rows)["predictions"] == old.predict(rows)["predictions"]
    assert old.score(rows)["points"][1] == old.score(rows)["points"][2]
    assert json.loads((registry / "card/versions/2/manifest.json").read_text())["format"] == 3


def test_every_field_is_optional_in_a_classifier(tmp_path):
    frame = loans()
    classifier = breakeven.Classifier(**{k: v for k, v in QUICK.items() if k != "target"})
    classifier.fit(frame.drop("status"), frame["status"]).publish("loans", registry=tmp_path)
    assert len(classifier.predict(without(frame.drop("status"), "age", [0]))) == len(frame)
    revised = breakeven.policy(registry=tmp_path, cost_fp=0.5)
    assert refused(revised) == set()


def test_a_column_that_a_pipeline_imputes_is_optional():
    frame = loans().select("amount", "age", "status", size=pl.col("amount").sqrt(), years=pl.col("age") // 10)
    steps = make_column_transformer(
        (SimpleImputer(), ["age"]),
        (make_pipeline(StandardScaler(), SimpleImputer()), ["size"]),
        (StandardScaler(), ["amount", "years"]),
    )
    pipeline = make_pipeline(steps, LogisticRegression(max_iter=1000)).fit(
        frame.drop("status").to_pandas(), frame["status"]
    )
    model = breakeven.import_model(pipeline, held_out=frame, **LOANS, optional="years", registry=None)
    assert refused(model, frame.row(0, named=True)) == {"amount"}


def test_a_null_that_training_saw_too_seldom_to_learn_is_answered_with_a_warning():
    frame = loans().with_columns(age=pl.when(pl.int_range(pl.len()) >= 5).then("age"))
    model = breakeven.train(frame, **LOANS, model="logistic", folds=2, registry=None)
    (warning,) = model.predict(model.example() | {"age": None})["warnings"]
    assert (warning["code"], warning["field"]) == ("unexpected_missing", "age")
