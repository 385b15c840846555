import gzip
import io
import json
import zlib

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import breakeven
from support.bodies import ARROW, arrow_stream
from support.samples import GERMAN_CREDIT, LOANS, loans
from support.traffic import client_of

ROW = {"amount": 1200, "purpose": "car", "age": 30, "income": 41.5, "shop": "s3", "owner": True}


@pytest.fixture(scope="module")
def client(shared_registry):
    with client_of(shared_registry, default_model="loans", max_rows=5000, max_body_bytes=2_000_000) as client:
        yield client


def predictions(client, *rows, path="/predict"):
    response = client.post(path, json={"rows": rows})
    assert response.status_code == 200, response.text
    return response.json()["predictions"]


def arrow(frame, **options):
    frame.write_ipc_stream(body := io.BytesIO(), **options)
    return body.getvalue()


def test_german_credit_replayed_gives_the_counts_of_metrics(tmp_path):
    options = LOANS | {"target": "creditability", "model": ["logistic", "boosting"], "folds": 3}
    model = breakeven.train(GERMAN_CREDIT, **options, registry=tmp_path)
    rows = pl.read_csv(GERMAN_CREDIT)[model.evidence.test.positions].to_dicts()
    with client_of(tmp_path) as client:
        answers, metrics = predictions(client, *rows), client.get("/metrics").json()
        assert client.get("/threshold").json()["threshold"] == metrics["threshold"] == 0.2
    pairs = [(row["creditability"], answer["label"]) for row, answer in zip(rows, answers, strict=True)]
    counts = [[pairs.count((actual, label)) for label in ("good", "bad")] for actual in ("good", "bad")]
    assert metrics["confusion_matrix"]["counts"] == counts
    assert all((answer["label"] == "bad") == (answer["probability"] >= 0.2) for answer in answers)


@pytest.mark.parametrize("name", ["loans", "amounts", "review"])
def test_every_body_and_the_python_api_give_one_answer(client, shared_registry, name):
    frame = loans(300, seed=5).with_columns(pl.col("shop").replace("s1", "unheard of"))
    expected = breakeven.load(name, registry=shared_registry).predict(frame.to_pandas())
    as_text = frame.cast(pl.String)
    for request in (
        {"json": {"rows": frame.to_dicts()}},
        {"json": {"rows": as_text.to_dicts()}},
        {"json": {"columns": frame.to_dict(as_series=False)}},
        {"json": {"columns": as_text.to_dict(as_series=False)}},
        {"content": arrow(frame), "headers": ARROW},
        {"content": arrow(frame.cast({"shop": pl.Categorical, "age": pl.Int8})), "headers": ARROW},
    ):
        assert client.post(f"/models/{name}/predict", **request).json() == expected
    assert {warning["field"] for warning in expected["warnings"] if warning["code"] == "unseen_category"} == {"shop"}


def test_a_reply_in_arrow_holds_the_same(client):
    body = {"rows": [ROW, ROW | {"shop": "unheard of"}]}
    expected = client.post("/predict", json=body).json()
    table = pa.ipc.open_stream(
        client.post("/predict", json=body, headers={"Accept": ARROW["Content-Type"]}).content
    ).read_all()
    assert table.to_pylist() == expected["predictions"]
    assert (table.schema.metadata[b"version"], json.loads(table.schema.metadata[b"warnings"])) == (
        b"1",
        expected["warnings"],
    )


def test_spelling_and_order_do_not_move_a_score(registry):
    breakeven.policy(registry=registry, optional=list(ROW), promote=True)
    client = client_of(registry)
    alike = [dict(reversed(ROW.items())), ROW | {"age": 30.0, "purpose": "CAR "}, ROW | {"age": "30", "x": {"y": []}}]
    assert predictions(client, *alike) == predictions(client, ROW) * 3
    for field in ROW:
        lone = predictions(client, ROW | {field: None})
        assert predictions(client, ROW, ROW | {field: None})[1:] == lone == predictions(client, ROW | {field: ""})


def test_no_rows_and_no_content_type(client):
    assert predictions(client) == []
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert client.post("/predict", content=json.dumps({"rows": [ROW]}), headers=form).json()["model"] == "loans"


def test_an_amount_in_cents_is_scored_with_a_warning(client):
    (warning,) = client.post("/predict", json={"rows": [ROW, ROW | {"amount": 120_000}]}).json()["warnings"]
    assert (warning["code"], warning["row"], warning["field"]) == ("out_of_range", 1, "amount")


@pytest.mark.parametrize(
    ("field", "literal"),
    [("amount", v) for v in ("NaN", "Infinity", "1e999", "true", '"NaN"', '"1_2"', "[1]", "1" * 400)]
    + [("shop", v) for v in ("NaN", "1e999", '"\\ud800"', "{}")],
)
def test_a_bad_value_is_422_with_its_row_and_field(client, field, literal):
    response = client.post("/predict", content=json.dumps({"rows": [ROW, ROW | {field: "@"}]}).replace('"@"', literal))
    (detail,) = response.json()["error"]["details"]
    assert (response.status_code, detail["row"], detail["field"]) == (422, 1, field)


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b"", 422, "not JSON"),
        (b'{"rows": [{"shop": "\xff"}]}', 422, "not UTF-8"),
        (b"[" * 100_000, 422, "nested"),
        (json.dumps({"rows": [ROW | {"x": "@"}]}).replace('"@"', "[" * 40 + "]" * 40), 422, "nested more than 32"),
        (b'{"rows": [' + b"1" * 5000 + b"]}", 422, "too long"),
        (json.dumps(ROW), 422, 'must be {"rows"'),
        (json.dumps([ROW]), 422, 'must be {"rows"'),
        (json.dumps({"rows": [ROW], "columns": {k: [v] for k, v in ROW.items()}}), 422, 'must be {"rows"'),
        (json.dumps({"rows": [ROW, 7]}), 422, "row 1: must be an object"),
        (json.dumps({"columns": {k: [v] for k, v in ROW.items()} | {"age": [1, 2]}}), 422, "age has 2 values"),
        (json.dumps({"columns": {"amount": [1]}}), 422, "not there: age"),
        (json.dumps({"rows": [ROW] * 5001}), 413, "at most 5,000 rows"),
        (json.dumps({"rows": [{}] * 5001}), 413, "at most 5,000 rows"),
        (b" " * 2_000_001, 413, "at most 2,000,000 bytes"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_a_bad_body_is_refused_with_its_cause(client, body, status, message):
    response = client.post("/predict", content=body)
    assert response.status_code == status
    assert message in response.json()["error"]["message"]


def test_brackets_in_text_are_not_nesting(client):
    assert predictions(client, ROW | {"note": '\\"' + "[{" * 50}) == predictions(client, ROW)


def test_a_bad_arrow_body_is_refused(client):
    def refusal(body):
        return client.post("/predict", content=body, headers=ARROW).json()["error"]["message"]

    frame = loans(20)
    for compression in ("zstd", "lz4"):
        assert "compressed" in refusal(arrow(frame, compression=compression))
    assert "at most 5,000 rows" in refusal(arrow(loans(5001)))
    assert "age must hold numbers" in refusal(arrow(frame.with_columns(pl.concat_list("age"))))
    random, whole = np.random.default_rng(0), np.frombuffer(arrow(frame), np.uint8)
    statuses = set()
    for _ in range(300):
        damaged = whole.copy()
        damaged[random.integers(len(whole), size=2)] = random.integers(256, size=2)
        statuses.add(client.post("/predict", content=damaged.tobytes(), headers=ARROW).status_code)
    assert {200, 422} <= statuses <= {200, 413, 422}


def test_arrow_from_pyarrow_with_dictionaries(client):
    table = pa.Table.from_pylist([ROW, ROW | {"purpose": None}])
    table = pa.table({name: table[name].dictionary_encode() for name in ROW})
    with pa.ipc.new_stream(body := io.BytesIO(), table.schema) as writer:
        writer.write_table(table, max_chunksize=1)
    answer = client.post("/predict", content=body.getvalue(), headers=ARROW).json()
    assert answer["predictions"] == predictions(client, ROW, ROW | {"purpose": None})


def test_a_field_missing_from_one_row_is_named(client):
    rows = [ROW] * 57 + [{name: value for name, value in ROW.items() if name != "age"}] + [ROW] * 42
    (detail,) = client.post("/predict", json={"rows": rows}).json()["error"]["details"]
    assert (detail["row"], detail["field"]) == (57, "age")


def test_thousands_of_faults_give_a_short_error_without_the_values(client):
    response = client.post("/predict", json={"rows": [{"wrong": "secret", "age": "secret"}] * 5000})
    assert "30,000 faults" in response.text
    assert len(response.text) < 2000
    assert "secret" not in response.text


def test_a_cost_column_is_required_though_it_is_no_feature(client):
    path = "/models/amounts/predict"
    assert predictions(client, ROW | {"amount": 2400}, path=path)[0]["threshold"] == 0.1
    for row in (ROW | {"amount": None}, {name: value for name, value in ROW.items() if name != "amount"}):
        assert client.post(path, json={"rows": [row]}).json()["error"]["details"][0]["field"] == "amount"


def test_several_classes_give_the_most_probable(client):
    (answer,) = predictions(client, {"x": 2, "y": 0, "kind": "k15"}, path="/models/grades/predict")
    assert sum(answer["probabilities"].values()) == pytest.approx(1)
    assert answer["label"] == max(answer["probabilities"], key=answer["probabilities"].get) == "C"
    assert "threshold" not in answer


@pytest.mark.parametrize("labels", [(False, True), (0, 1)])
def test_labels_keep_their_type_and_any_column_name_works(labels, tmp_path):
    frame = loans().with_columns(pl.col("status").replace_strict({"good": labels[0], "bad": labels[1]}))
    frame = frame.sort("income").rename({"age": 'a"g\\e'}).with_row_index("ref")
    frame.write_csv(path := tmp_path / "t.csv")
    breakeven.train(path, **LOANS | {"positive": str(labels[1])}, id="ref", model="logistic", registry=tmp_path / "r")
    with client_of(tmp_path / "r") as client:
        answers = predictions(client, *frame.head(50).to_dicts())
        for route in ("/metrics", "/metrics/roc", "/threshold", "/threshold/curve", "/models/t", "/openapi.json"):
            assert json.dumps(client.get(route).raise_for_status().json(), allow_nan=False)
    assert {(answer["label"], type(answer["label"])) for answer in answers} == {(x, type(x)) for x in labels}
    assert [answer["id"] for answer in answers] == list(range(50))


@pytest.mark.parametrize("kind", [pa.decimal32(7, 1), pa.decimal64(12, 3), pa.decimal256(50, 10), pa.float16()])
def test_arrows_other_numbers_are_read(client, kind):
    table = pa.Table.from_pylist([ROW, ROW | {"income": None}])
    table = table.set_column(3, "income", table["income"].cast(kind))
    answer = client.post("/predict", content=arrow_stream(table), headers=ARROW).json()
    assert answer["predictions"] == predictions(client, ROW, ROW | {"income": None})


@pytest.mark.parametrize(
    ("accept", "in_arrow"),
    [
        ("%s; v=1", True),
        ("text/html, %s", True),
        ("*/*, %s", True),
        ("%s;q=0.5, application/json", False),
        ("%s;q=0", False),
    ],
)
def test_a_media_type_may_have_a_parameter_or_stand_in_a_list(client, accept, in_arrow):
    name = ARROW["Content-Type"]
    headers = {"Content-Type": f"{name.title()} ; charset=binary", "Accept": accept % name}
    reply = client.post("/predict", content=arrow(loans(3)), headers=headers)
    assert (reply.status_code, reply.headers["content-type"]) == (200, name if in_arrow else "application/json")


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("Deflate", zlib.compress)])
@pytest.mark.parametrize("rows", [1, 4000])
def test_a_compressed_body_is_read(client, encoding, compress, rows):
    body, headers = compress(json.dumps({"rows": [ROW] * rows}).encode()), {"Content-Encoding": encoding}
    assert (
        client.post("/predict", content=body, headers=headers).json()["predictions"] == predictions(client, ROW) * rows
    )
    assert "compressed stream" in client.post("/predict", content=body[:-5], headers=headers).text
    assert "gzip or deflate" in client.post("/predict", content=body, headers={"Content-Encoding": "br"}).text


def test_faults_in_several_slices_keep_their_rows_and_their_total(client, monkeypatch):
    monkeypatch.setattr("breakeven.api.serving.decide.SLICE_WORK", 20_000)
    rows = [ROW | {"age": "old"} if at % 7 == 6 else ROW for at in range(140)]
    error = client.post("/predict", json={"rows": rows}).json()["error"]
    assert [detail["row"] for detail in error["details"]] == list(range(6, 70, 7))
    assert "20 faults" in error["message"]
