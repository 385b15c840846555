import json
import shutil
import sqlite3
import struct
from contextlib import closing

import httpx
import numpy as np
import polars as pl
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import breakeven
from support.processes import serving
from support.samples import LOANS, grades, loans

ROWS = loans(40, seed=7).with_columns(pl.col("shop").replace("s1", "a new shop"), ref=pl.format("é{}", pl.row_index()))


def key():
    """A new one each time, since tritonclient writes its own headers into it."""
    return {"Authorization": "Bearer test-key"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("inference")


@pytest.fixture(scope="module")
def server(shared_registry, folder):
    registry = shutil.copytree(shared_registry, folder / "models")
    breakeven.policy("loans", registry=registry, cost_fp=1)
    flags = loans().with_columns(pl.col("status") == "bad", ref=pl.row_index())
    breakeven.train(flags, **LOANS | {"positive": True}, id="ref", name="flags", model="logistic", registry=registry)
    with serving(registry, "--log", folder / "log.db", "--max-rows", 500, env={"BREAKEVEN_API_KEYS": "test-key"}) as it:
        yield it


@pytest.fixture(scope="module")
def http(server):
    with httpx.Client(base_url=server.url, headers=key(), verify=False, timeout=120) as client:
        yield client


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.url.removeprefix("http://")) as client:
        yield client


def inputs(frame, shape=(-1,), **options):
    tensors = []
    for column in frame:
        array = (column.fill_null("") if column.dtype == pl.String else column).to_numpy().reshape(shape)
        tensors.append(triton.InferInput(column.name, array.shape, np_to_triton_dtype(array.dtype)))
        tensors[-1].set_data_from_numpy(array, **options)
    return tensors


def predictions(result):
    reply = result.get_response()
    columns = {output["name"]: result.as_numpy(output["name"]).tolist() for output in reply["outputs"]}
    if "probabilities" in columns:
        classes = json.loads(reply["parameters"]["classes"])
        columns["probabilities"] = [dict(zip(classes, row, strict=True)) for row in columns["probabilities"]]
    if "reasons" in columns:
        columns["reasons"] = list(map(json.loads, columns["reasons"]))
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def without_decision_ids(rows):
    return [{name: value for name, value in row.items() if name != "decision_id"} for row in rows]


@pytest.mark.parametrize("name", ["loans", "amounts", "review", "grades", "flags"])
@pytest.mark.parametrize(("shape", "options"), [((-1,), {}), ((-1, 1), {"binary_data": False})])
def test_tritonclient_gets_what_predict_gives(client, http, name, shape, options):
    frame = grades(40) if name == "grades" else ROWS
    expected = http.post(f"/models/{name}/predict", json={"rows": frame.to_dicts()}).json()
    result = client.infer(name, inputs(frame, shape, **options), headers=key())
    assert without_decision_ids(predictions(result)) == without_decision_ids(expected["predictions"])
    assert json.loads(result.get_response()["parameters"]["warnings"]) == expected["warnings"]
    metadata = client.get_model_metadata(name, headers=key())
    assert {output["name"] for output in metadata["outputs"]} == set(expected["predictions"][0])
    assert {tensor["name"] for tensor in metadata["inputs"]} <= set(frame.columns)


@pytest.mark.parametrize("name", ["loans", "grades"])
def test_reasons(client, http, name):
    frame = grades(5) if name == "grades" else ROWS.drop_nulls()
    expected = http.post(f"/models/{name}/predict?reasons=2", json={"rows": frame.to_dicts()}).json()["predictions"]
    result = client.infer(name, inputs(frame), headers=key(), query_params={"reasons": 2})
    assert without_decision_ids(predictions(result)) == without_decision_ids(expected)


def test_a_version_an_id_and_chosen_outputs(client):
    outputs = [triton.InferRequestedOutput("threshold")]
    result = client.infer("loans", inputs(ROWS[:1]), "2", outputs, request_id="r-1", headers=key())
    assert predictions(result) == [{"threshold": 0.5}]
    assert (result.get_response()["model_version"], result.get_response()["id"]) == ("2", "r-1")
    assert client.get_model_metadata("loans", "2", headers=key())["versions"] == ["2"]
    assert predictions(client.infer("loans", inputs(ROWS[:0]), headers=key())) == []


def test_health_is_open_and_the_rest_needs_a_key(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("loans")
    assert client.is_model_ready("loans", "1")
    assert not client.is_model_ready("absent")
    assert client.get_server_metadata(headers=key())["name"] == "breakeven"
    with pytest.raises(InferenceServerException, match=r"\[401\].*API key"):
        client.infer("loans", inputs(ROWS))
    with pytest.raises(InferenceServerException, match=r"\[422\].*row 1, field age"):
        client.infer("loans", inputs(ROWS[:2].with_columns(age=np.array([30, np.inf]))), headers=key())


def test_decisions_are_logged_and_refused_ones_are_not(client, folder):
    def logged():
        with closing(sqlite3.connect(folder / "log.db")) as log:
            return log.execute("select count(*) from decisions").fetchone()[0]

    before = logged()
    client.infer("loans", inputs(ROWS), headers=key())
    with pytest.raises(InferenceServerException, match="not among: probability"):
        client.infer("loans", inputs(ROWS), outputs=[triton.InferRequestedOutput("score")], headers=key())
    assert logged() == before + len(ROWS)


def request_with(**age):
    tensors = {
        name: {"shape": [1], "datatype": "BYTES", "data": [value]} for name, value in ROWS.row(0, named=True).items()
    }
    tensors["age"] |= {"datatype": "FP64", **age}
    return {"inputs": [{"name": name, **tensor} for name, tensor in tensors.items()]}


def binary(content, size=None, **age):
    size = len(content) if size is None else size
    text = json.dumps(request_with(parameters={"binary_data_size": size}, **age)).encode()
    return {"content": text + content, "headers": {"Inference-Header-Content-Length": str(len(text))}}


@pytest.mark.parametrize(
    ("sent", "message"),
    [
        ({"content": b"\xff"}, "not UTF-8"),
        ({"content": b"[" * 5000}, "nested"),
        ({"content": b'{"inputs": [], "id": "\\ud800"}'}, "id must be printable"),
        ({"content": b'{"inputs": [], "\\ud800": 1}'}, "Unicode"),
        ({"content": b"{}", "headers": {"Inference-Header-Content-Length": "3"}}, "Inference-Header"),
        ({"content": b"{}", "headers": {"Content-Encoding": "gzip"}}, "compressed"),
        ({"json": {"rows": []}}, "`inputs`"),
        ({"json": {"inputs": []}}, "needs 6 column"),
        ({"json": {"inputs": request_with()["inputs"] * 2}}, "given twice"),
        ({"json": request_with() | {"parameters": {"reasons": 1}}}, "?reasons="),
        ({"json": request_with(datatype="secret")}, "datatype of input age"),
        ({"json": request_with(shape=[1, 2])}, "shape of input age"),
        ({"json": request_with(shape=[2])}, "data of input age"),
        ({"json": request_with(shape=[2], data=[1, 2])}, "column age has 2 values"),
        ({"json": request_with(shape=[501])}, "at most 500 rows"),
        ({"json": request_with(data=[True])}, "row 0, field age"),
        ({"json": request_with(data=["secret"])}, "row 0, field age"),
        ({"json": request_with(data=[10**400])}, "row 0, field age"),
        (binary(b"1234"), "data of input age"),
        (binary(b"1234", size=8), "do not add up"),
        (binary(bytes(9), size=8), "do not add up"),
        (binary(struct.pack("<I", 9) + b"1", datatype="BYTES"), "data of input age"),
        (binary(struct.pack("<I", 1) + b"\xff", datatype="BYTES"), "row 0 of input age"),
    ],
)
def test_a_bad_request_gets_the_protocols_error(http, sent, message):
    reply = http.post("/v2/models/loans/infer", **sent)
    assert reply.is_client_error
    assert message in reply.json()["error"]
    assert "secret" not in reply.text
