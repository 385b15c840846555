import numpy as np
import pytest

import breakeven
from support.traffic import client_of


@pytest.fixture(scope="module")
def client(shared_registry):
    with client_of(shared_registry) as client:
        yield client


@pytest.fixture(scope="module")
def model(shared_registry):
    return breakeven.load("loans", registry=shared_registry)


def test_with_several_models_the_plain_routes_list_the_names(client):
    for response in (client.get("/metrics"), client.get("/threshold"), client.post("/predict", json={"rows": []})):
        assert response.status_code == 404
        assert "amounts, grades, loans, review" in response.json()["error"]["message"]


def test_a_what_if_keeps_the_other_costs_and_changes_nothing(client, model):
    answer = client.get("/models/loans/threshold?cost_fn=2.25").json()
    flagged, bad = model.evidence.out_of_fold.probabilities[:, 0] >= 0.1, model.evidence.out_of_fold.classes == 1
    assert (answer["threshold"], answer["costs"]) == (0.1, {"fp": 0.25, "fn": 2.25, "tp": 0, "tn": 0})
    assert answer["flag_rate"] == pytest.approx(flagged.mean())
    assert answer["cost_per_row"] == pytest.approx((0.25 * (flagged & ~bad) + 2.25 * (~flagged & bad)).mean())
    assert client.get("/models/loans/threshold").json() == model.threshold()


def test_the_curve_agrees_with_fixed_thresholds(client):
    points = client.get("/models/amounts/threshold/curve").json()["points"]
    for point in points[:: len(points) // 7]:
        fixed = client.get("/models/amounts/threshold", params={"threshold": point["threshold"]}).json()
        assert fixed["method"] == "fixed"
        assert (fixed["cost_per_row"], fixed["flag_rate"]) == pytest.approx((point["cost_per_row"], point["flag_rate"]))


def test_the_test_matrix_at_another_cutoff(client, model):
    answer = client.get("/models/loans/metrics?threshold=0.5").json()
    assert (
        answer["confusion_matrix"]["tp"]
        == ((model.evidence.test.probabilities[:, 0] >= 0.5) & (model.evidence.test.classes == 1)).sum()
    )
    assert answer["cost"]["total"] == model.metrics()["cost"]["at_half"]


def test_per_row_costs_have_no_one_threshold(client):
    assert client.get("/models/amounts/metrics").json()["threshold"] is None
    limited = client.get("/models/amounts/threshold?max_flag_rate=0.1").json()
    assert (limited["threshold"], limited["method"], limited["flag_rate"]) == (None, "limit", pytest.approx(0.1))


def test_actions_give_bands_and_a_matrix_of_classes_by_action(client):
    assert [band["from"] for band in client.get("/models/review/threshold").json()["bands"]] == [0, 0.125, 0.5]
    metrics = client.get("/models/review/metrics").json()
    matrix = metrics["confusion_matrix"]
    assert (matrix["columns"], matrix["actions"]) == ("action", ["approve", "review", "decline"])
    assert metrics["cost"]["total"] == (np.array(matrix["counts"]) * [[0, 1, 4], [10, 3, 0]]).sum()


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("loans/threshold?cost_fnn=2", 422, "cost_fnn"),
        ("loans/threshold?cost_fn=-1", 422, "cost_fn must be more than cost_tp"),
        ("loans/threshold?cost_fn=secret", 422, "not stored"),
        ("loans/threshold?cost_fn=1e308&cost_fp=1e308", 422, "cost_fp"),
        ("loans/threshold?min_recall=nan", 422, "min_recall"),
        ("loans/threshold?min_recall=1&max_flag_rate=0.1", 422, "the highest possible recall"),
        ("amounts/threshold?cost_fn=1000-amount&cost_fp=1000-amount", 422, "both mistakes cheaper"),
        ("review/metrics?threshold=0.5", 422, "two labels"),
        ("grades/threshold/curve", 422, "two classes"),
        ("loans/metrics?version=7", 404, "it has: 1"),
        ("secret/metrics", 404, "no such model"),
        ("loans/predict", 405, "Method Not Allowed"),
    ],
)
def test_a_bad_query_is_refused_with_its_cause(client, path, status, message):
    response = client.get(f"/models/{path}")
    assert response.status_code == status
    assert message in response.json()["error"]["message"]
    assert "secret" not in response.text


def test_openapi_shows_each_models_fields_with_an_example_that_works(client):
    document = client.get("/openapi.json").json()
    for name, field in (("loans", "purpose"), ("amounts", "amount"), ("grades", "kind")):
        content = document["paths"][f"/models/{name}/predict"]["post"]["requestBody"]["content"]["application/json"]
        assert field in document["components"]["schemas"][f"{name}.Row"]["required"]
        assert client.post(f"/models/{name}/predict", json=content["example"]).json()["warnings"] == []
