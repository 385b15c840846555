"""Any body gives a result or a refusal, and all the ways in agree, whole or in slices."""

import gzip
import json
import shutil
from contextlib import contextmanager
from unittest.mock import patch

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import breakeven
from breakeven.api.codecs import json as json_codec
from breakeven.api.codecs import json_text
from breakeven.api.serving import decide
from support.bodies import ARROW, arrow_stream, binary_tensors, columns_of, tensors
from support.traffic import ROW, client_of

PREDICT, INFER = "/models/amounts/predict", "/v2/models/amounts/infer"

numbers = st.floats(-1e9, 1e9) | st.integers(-1000, 10**6) | st.sampled_from(["12", " 1.5e3", "$1,200.50", "", "7%"])
words = st.sampled_from(["car", "CAR ", "Home", "s1", "s22", "", "n/a", "true", '[{"\\', "Łódź"]) | st.text(max_size=5)
FIELDS = {"amount": st.floats(1, 1e6), "age": numbers, "income": numbers, "purpose": words, "shop": words}
rows = st.lists(
    st.fixed_dictionaries(
        {name: values if name == "amount" else st.none() | values for name, values in FIELDS.items()}
        | {"owner": st.sampled_from([True, False, None])}
    ),
    min_size=1,
    max_size=15,
)
keys = st.sampled_from([*ROW, "id", "rows", "columns", "inputs", "name", "shape", "data", "datatype", "parameters"])
scalars = st.none() | st.booleans() | st.integers() | st.floats() | words | st.sampled_from(["\ud800", "\0", 10**400])
anything = st.recursive(scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3))
damage = st.lists(
    st.tuples(
        st.floats(0, 1),
        st.integers(0, 2),
        st.binary(max_size=2) | st.sampled_from([b"[", b"]", b",", b'"', b"{", b"}", b"\\", b"\xff", b"\x7f"]),
    ),
    min_size=1,
    max_size=3,
)


@pytest.fixture(scope="module")
def models(shared_registry, tmp_path_factory):
    """With every field of `amounts` optional, so that rows with nulls are decided."""
    path = shutil.copytree(shared_registry, tmp_path_factory.mktemp("optional") / "models")
    breakeven.policy("amounts", registry=path, optional=list(ROW), promote=True)
    return path


@pytest.fixture(scope="module")
def client(models):
    with client_of(models) as client:
        yield client


@pytest.fixture(scope="module")
def logged(models, tmp_path_factory):
    with client_of(models, log=str(tmp_path_factory.mktemp("log") / "log.db")) as client:
        yield client


@pytest.fixture(scope="module")
def model(models):
    return breakeven.load("amounts", registry=models)


@contextmanager
def as_if_long(long=True):
    """Any body then takes the way of a long one, a few rows at a time."""
    with (
        patch.object(json_text, "WHOLE_BYTES", 0 if long else json_text.WHOLE_BYTES),
        patch.object(json_codec, "_TYPED_BYTES", 0 if long else json_codec._TYPED_BYTES),
        patch.object(decide, "SLICE_WORK", 7000 if long else decide.SLICE_WORK),
    ):
        yield


def as_arrow(rows, kind):
    texts = {name: [None if v is None else str(v) for v in values] for name, values in columns_of(rows).items()}
    table = pa.table({name: pa.array(values, pa.string()).cast(kind) for name, values in texts.items()})
    return arrow_stream(table, max_chunksize=4)


def replaced(document, path, value):
    """With one place in it, chosen by `path`, set to `value`."""
    if not path or not isinstance(document, list | dict) or not document:
        return value
    copy = document.copy()
    key = list(copy)[path[0] % len(copy)] if isinstance(copy, dict) else path[0] % len(copy)
    copy[key] = replaced(copy[key], path[1:], value)
    return copy


def damaged(body, edits):
    for place, removed, added in edits:
        at = int(place * len(body))
        body = body[:at] + added + body[at + removed :]
    return body


@given(rows, st.booleans(), st.sampled_from([pa.string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())]))
def test_all_the_ways_in_agree(client, model, rows, long, kind):
    expected = model.predict(rows)
    with as_if_long(long):
        for request in (
            {"json": {"rows": rows}},
            {"content": json.dumps({"before": [[1], []], "rows": rows, "after": {"a": []}}, indent=1)},
            {"json": {"columns": columns_of(rows)}},
            {"content": gzip.compress(json.dumps({"rows": rows}).encode()), "headers": {"Content-Encoding": "gzip"}},
            {"content": as_arrow(rows, kind), "headers": ARROW},
        ):
            assert client.post(PREDICT, **request).json() == expected
        back = client.post(PREDICT, json={"rows": rows}, headers={"Accept": ARROW["Content-Type"]})
        assert pa.ipc.open_stream(back.content).read_all().to_pylist() == expected["predictions"]
        for request in ({"json": tensors(rows)}, binary_tensors(rows)):
            reply = client.post(INFER, **request).json()
            assert {output["name"]: output["data"] for output in reply["outputs"]} == columns_of(
                expected["predictions"]
            )
            assert json.loads(reply["parameters"]["warnings"]) == expected["warnings"]


@given(rows, st.sampled_from(["rows", "columns", "tensors"]), st.lists(st.integers(0, 20), max_size=4), anything)
def test_any_json_gets_one_answer_whole_or_in_slices(client, logged, rows, form, path, value):
    document = {"rows": {"rows": rows}, "columns": {"columns": columns_of(rows)}, "tensors": tensors(rows)}[form]
    route, body = INFER if form == "tensors" else PREDICT, json.dumps(replaced(document, path, value))
    whole = client.post(route, content=body)
    with as_if_long():
        sliced = client.post(route, content=body)
    assert whole.status_code == sliced.status_code in (200, 422)
    assert whole.is_client_error or whole.json() == sliced.json()
    assert logged.post(f"{route}?reasons=2", content=body).status_code in (whole.status_code, 422)


@given(rows, st.integers(0, 6), damage, st.booleans())
def test_any_damage_to_a_body_gives_a_result_or_a_refusal(logged, rows, form, edits, long):
    route, request = [
        (PREDICT, {"content": json.dumps({"rows": rows}).encode()}),
        (PREDICT, {"content": json.dumps({"columns": columns_of(rows)}).encode()}),
        (PREDICT, {"content": as_arrow(rows, pa.string()), "headers": ARROW}),
        (PREDICT, {"content": as_arrow(rows, pa.string_view()), "headers": ARROW}),
        (PREDICT, {"content": as_arrow(rows, pa.dictionary(pa.int8(), pa.string())), "headers": ARROW}),
        (INFER, {"content": json.dumps(tensors(rows)).encode()}),
        (INFER, binary_tensors(rows)),
    ][form]
    with as_if_long(long):
        reply = logged.post(route, **request | {"content": damaged(request["content"], edits)})
    assert reply.status_code in (200, 413, 422)


@given(
    st.lists(st.dictionaries(st.sampled_from(["id", "decision_id", "label", "loss"]), anything) | anything), anything
)
def test_any_outcomes_give_a_result_or_a_refusal(logged, outcomes, model):
    body = json.dumps({"outcomes": outcomes, "model": model, "skip_unknown": True})
    assert logged.post("/outcomes", content=body).status_code in (200, 404, 422)
