import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

import breakeven
from breakeven import InputError
from breakeven.api.codecs.json_text import WHOLE_BYTES
from support.traffic import client_of, predictions


def nested(row):
    card = {"country": row["card.country"], "past": {"uses": row["card.past.uses"]}}
    return {"b": row["b"], "card": card, "order": {"id": row["order.id"]}}


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    country, uses = random.choice(["DE", "NL"], 300), random.integers(0, 9, 300)
    columns = {"b": random.normal(size=300), "card.country": country, "card.past.uses": uses, "order.id": range(300)}
    return pl.DataFrame(columns | {"y": (random.random(300) < 0.1 + 0.3 * (country == "NL") + 0.05 * uses) * 1})


@pytest.fixture(scope="module")
def models(table, tmp_path_factory):
    options = {"target": "y", "positive": 1, "cost_fp": 1, "cost_fn": 1, "model": "logistic", "folds": 2}
    options["optional"] = ["card.country", "card.past.uses"]
    breakeven.train(table, **options, id="order.id", registry=(path := tmp_path_factory.mktemp("models")))
    return path


@pytest.fixture(scope="module")
def model(models):
    return breakeven.load(registry=models)


def post(models, body, *, long=False):
    return client_of(models).post("/predict", content=json.dumps(body) + " " * (WHOLE_BYTES * long)).json()


@pytest.mark.parametrize("count", [1, 40])
def test_nested_and_dotted_fields_score_alike(table, models, model, count):
    expected, rows = model.predict(table.head(count)), table.head(count).to_dicts()
    inner, both = list(map(nested, rows)), [row | nested(row) for row in rows]
    bodies = [{"rows": own} for own in (rows, inner, both, [row | {"card": "gold"} for row in rows])]
    columns = table.head(count).to_dict(as_series=False)
    for body in [*bodies, {"columns": nested(columns)}, {"columns": columns | nested(columns)}]:
        assert model.predict(body) == post(models, body) == post(models, body, long=True) == expected
    for frame in (pl.DataFrame(inner), pd.DataFrame(inner), pl.DataFrame(both)):
        assert model.predict(frame) == expected


def test_a_null_object_makes_its_fields_missing(models, model):
    expected = model.predict({"b": 1, "card.country": None, "card.past.uses": None})
    assert post(models, {"rows": [{"b": 1, "card": None}]}) == model.predict({"b": 1, "card": None}) == expected


@pytest.mark.parametrize("long", [False, True])
def test_two_values_for_one_field_are_refused(table, models, model, long):
    row = table.row(0, named=True)
    rows = [row | nested(row), row | nested(row | {"card.past.uses": 99})]
    message = "row 1, field card.past.uses: is sent both nested and dotted"
    assert post(models, {"rows": rows}, long=long)["error"]["message"].startswith(message)
    for own in (rows, pl.DataFrame(rows)):
        with pytest.raises(InputError, match=message):
            model.predict(own)
    columns = table.head(1).to_dict(as_series=False) | {"card": {"country": ["FR"]}}
    assert "card.country is sent both" in post(models, {"columns": columns}, long=long)["error"]["message"]


def test_an_object_that_lacks_the_field_does_not_pass_for_it(model):
    rows = [{"b": 1, "card": {"country": "DE"}}]
    for own in (rows, pl.DataFrame(rows)):
        with pytest.raises(InputError, match=r"card\.past\.uses"):
            model.predict(own)


def test_the_log_holds_a_nested_field_under_its_dotted_name(table, models, tmp_path):
    row = table.drop("y").row(3, named=True)
    with client_of(models, log=str(tmp_path / "log.db")) as client:
        (answer,) = predictions(client, [nested(row)])
        assert client.get(f"/decisions/{answer['decision_id']}").json()["inputs"] | {"order.id": answer["id"]} == row


@pytest.mark.parametrize("key", [" b", "B"])
def test_a_near_miss_is_named(table, models, model, key):
    typed, hint = table.head(2).rename({"b": key}), f'b:? was sent as "{key}"; a name must match exactly, so send "b"'
    for body in ({"rows": [table.row(0, named=True), *typed.to_dicts()]}, {"columns": typed.to_dict(as_series=False)}):
        with pytest.raises(InputError, match=hint) as refusal:
            model.predict(body)
        for long in (False, True):
            assert post(models, body, long=long)["error"]["message"] == refusal.value.message
    inputs = [{"name": key, "datatype": "FP64", "shape": [1], "data": [1.0]}]
    reply = client_of(models).post("/v2/models/model/infer", json={"inputs": inputs})
    assert f'was sent as "{key}"' in reply.json()["error"]
