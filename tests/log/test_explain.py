import shutil

import pytest

import breakeven
from support.samples import LOANS, loans
from support.traffic import ROW, client_of, count_rows, counted, predictions, tensors


@pytest.fixture
def second(registry):
    return breakeven.train(loans(), **LOANS, name="loans", model="logistic", folds=2, registry=registry)


def test_a_decision_is_explained_by_the_version_that_made_it_and_nothing_is_logged(registry, second, location):
    with client_of(registry, log=location) as client:
        path = f"/decisions/{predictions(client, [ROW])[0]['decision_id']}"
        client.app.worker.models.release("loans", 2)
        plain, explained = client.get(path).json(), client.get(path, params={"reasons": 3}).json()
        [first] = breakeven.load(registry=registry, version=1).predict(ROW, reasons=3)["predictions"]
        assert explained == plain | first
        assert explained["reasons"] != second.predict(ROW, reasons=3)["predictions"][0]["reasons"]
        assert count_rows(location, "decisions") == counted(client) == 1
        assert client.get(path, params={"reason": 3}).status_code == 422


def test_another_version_of_the_same_number_explains_nothing(registry, sqlite):
    with client_of(registry, log=sqlite) as client:
        path = f"/decisions/{predictions(client, [ROW])[0]['decision_id']}"
    shutil.rmtree(registry)
    breakeven.train(loans(), **LOANS, name="loans", model="logistic", folds=2, registry=registry)
    with client_of(registry, log=sqlite) as client:
        refused = client.get(path, params={"reasons": 1})
        assert (refused.status_code, "has left the registry" in refused.text) == (404, True)
        assert client.get(path).status_code == 200


def test_a_call_to_a_version_that_is_not_live_is_logged_as_such_and_not_counted(registry, second, location):
    with client_of(registry, log=location) as client:
        for version in (1, 2):
            predictions(client, [ROW], f"/predict?version={version}")
            client.post(f"/v2/models/loans/versions/{version}/infer", json=tensors([ROW]))
        logged = [(found["version"], found["live"]) for found in client.get("/decisions").json()["decisions"]]
        assert logged == [(2, False), (2, False), (1, True), (1, True)]
        assert counted(client) == 2
