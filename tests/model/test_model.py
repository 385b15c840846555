import pickle

import pyarrow as pa
import pytest

import breakeven
from breakeven.model import model as model_module
from breakeven.model.predictions import Field, fields_of
from support.bodies import ARROW, tensors
from support.traffic import ROW, client_of, predictions


@pytest.fixture
def model(shared_registry):
    return breakeven.load("loans", registry=shared_registry)


def test_what_a_model_returns_cannot_alter_it(model):
    def answers():
        return [model.metrics(), model.threshold(), model.training, model.example()]

    def spoil(value):
        for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            spoil(inner)
        if isinstance(value, dict | list):
            value.clear()

    before = repr(answers())
    spoil(answers())
    assert repr(answers()) == before


@pytest.mark.parametrize("name", ["loans", "amounts", "review", "grades"])
def test_it_can_be_pickled_after_giving_reasons(shared_registry, name):
    model = breakeven.load(name, registry=shared_registry)
    answer = model.predict(model.example(), reasons=2)
    assert pickle.loads(pickle.dumps(model)).predict(model.example(), reasons=2) == answer


def test_another_policy_is_not_the_stored_version_but_a_what_if_is_about_it(model):
    assert model.with_policy(cost_fn=3).predict(ROW)["version"] is None
    assert model.threshold(cost_fn=3)["version"] == model.metrics(0.5)["version"] == model.version == 1


def test_a_field_that_is_declared_once_is_in_every_interface(registry, tmp_path, monkeypatch):
    doubt = Field("doubt", lambda made: 1 - made.decisions.probabilities[:, 0], "One less the probability")
    monkeypatch.setattr(model_module, "fields_of", lambda *own, **more: [*fields_of(*own, **more), doubt])
    model = breakeven.load(registry=registry)
    expected = 1 - model.score([ROW])["probability"][0]
    with client_of(registry, log=str(tmp_path / "log.db")) as client:
        [answer] = predictions(client, [ROW])
        arrow = client.post("/predict", json={"rows": [ROW]}, headers={"Accept": ARROW["Content-Type"]})
        outputs = client.post("/v2/models/loans/infer", json=tensors([ROW])).json()["outputs"]
        found = [
            answer["doubt"],
            model.predict(ROW)["predictions"][0]["doubt"],
            model.score([ROW])["doubt"][0],
            pa.ipc.open_stream(arrow.content).read_all()["doubt"][0].as_py(),
            next(output["data"][0] for output in outputs if output["name"] == "doubt"),
            client.get(f"/decisions/{answer['decision_id']}").json()["doubt"],
        ]
        assert found == [expected] * 6
        assert "doubt" in [output["name"] for output in client.get("/v2/models/loans").json()["outputs"]]
        schemas = client.get("/openapi.json").json()["components"]["schemas"]
        assert schemas["loans.Prediction"]["properties"]["doubt"] == {"type": "number", "description": doubt.about}
        assert "doubt" in schemas["Decision"]["properties"]
