import json
import sqlite3
from contextlib import closing

import httpx
import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

import breakeven
from breakeven.errors import InputError
from support.cards import train_card
from support.processes import cli, serving
from support.samples import LOANS, grades, loans

ROWS = loans(200, seed=4)


def points_at(probabilities, points=600, odds=50, pdo=20):
    p = np.asarray(probabilities)
    return np.round(points + pdo * np.log2((1 - p) / p / odds)).tolist()


def test_any_model_gets_points_and_grades():
    model = breakeven.train(
        loans(), **LOANS, model="logistic", pdo=40, grades={"A": 0.1, "B": 0.4, 3: 1}, registry=None
    )
    scored = model.score(ROWS)
    assert scored["points"].dtype == pl.Int64
    assert scored["points"].to_list() == points_at(scored["probability"], pdo=40)
    assert scored["grade"].to_list() == ["A" if p <= 0.1 else "B" if p <= 0.4 else "3" for p in scored["probability"]]


def test_an_import_gets_them_too():
    frame = loans().select("amount", "age", "status")
    fitted = LogisticRegression().fit(frame.drop("status"), frame["status"])
    scored = breakeven.import_model(fitted, held_out=frame, **LOANS, points=700, registry=None).score(ROWS)
    assert scored["points"].to_list() == points_at(scored["probability"], 700)
    assert "grade" not in scored


def test_policy_adds_them_and_later_policies_keep_them(registry):
    before = breakeven.load(registry=registry).score(ROWS)
    bound = before["probability"][0]
    assert not {"points", "grade"} & set(before.columns)
    shown = cli("policy", "--odds", 20, "--grades", f"low={bound!r}, high=1", "--promote", "--registry", registry).out
    assert "scale: none becomes points 600" in shown
    assert "600 points are odds of 20 good to 1 bad" in cli("show", "--registry", registry).out
    breakeven.policy(registry=registry, pdo=30, promote=True)
    breakeven.policy(registry=registry, cost_fn=3, no_limits=True, promote=True)
    after = breakeven.load(registry=registry).score(ROWS)
    assert after["probability"].equals(before["probability"])
    assert after["points"].to_list() == points_at(before["probability"], 600, 20, 30)
    assert after["grade"].to_list() == ["low" if p <= bound else "high" for p in before["probability"]]


def test_a_scorecard_keeps_the_scale_that_it_was_rounded_on(tmp_path):
    card = train_card(loans(), tmp_path)
    with pytest.raises(InputError, match=r"pdo.* cannot change them\. Train again"):
        breakeven.policy(registry=tmp_path, pdo=40)
    graded = breakeven.policy(registry=tmp_path, pdo=20, grades="A=0.2,B=1").score(ROWS)
    assert graded.drop("grade").equals(card.score(ROWS))


def test_every_interface_gives_the_same(tmp_path):
    registry, rows = tmp_path / "models", ROWS.drop("status").head(20)
    wanted = train_card(loans(), registry, grades="A=0.2,B=1").score(rows).select("points", "grade")
    rows.write_csv(tmp_path / "in.csv")
    cli("score", tmp_path / "in.csv", "--output", tmp_path / "out.csv", "--registry", registry)
    assert pl.read_csv(tmp_path / "out.csv").select(wanted.columns).equals(wanted)
    with serving(registry, "--log", tmp_path / "log.db") as server:
        body = {"rows": rows.to_dicts()}
        answered = httpx.post(f"{server.url}/predict", json=body).json()["predictions"]
        arrow = httpx.post(
            f"{server.url}/predict", json=body, headers={"accept": "application/vnd.apache.arrow.stream"}
        )
        outputs = httpx.get(f"{server.url}/v2/models/model").json()["outputs"]
        schemas = httpx.get(f"{server.url}/openapi.json").json()["components"]["schemas"]
    assert pl.DataFrame(answered).select(wanted.columns).equals(wanted)
    assert pl.read_ipc_stream(arrow.content).select(wanted.columns).equals(wanted)
    assert {own["name"]: own["datatype"] for own in outputs}.items() >= {"points": "INT64", "grade": "BYTES"}.items()
    assert schemas["model.Prediction"]["properties"]["points"]["type"] == "integer"
    with closing(sqlite3.connect(tmp_path / "log.db")) as log:
        logged = [json.loads(text) for (text,) in log.execute("SELECT prediction FROM decisions LIMIT 20")]
    assert pl.DataFrame(logged).select(wanted.columns).equals(wanted)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"grades": "A=0.1,B=0.5"}, "end at 1"),
        ({"grades": "A=0.5,B=0.1,C=1"}, "rise"),
        ({"grades": "A=nan,B=1"}, "rise"),
        ({"grades": "A=0.1,A=1"}, "each grade once"),
        ({"grades": "A,B"}, "name and its highest"),
        ({"grades": ["A", "B"]}, "name and its highest"),
        ({"grades": "=0.1,B=1"}, "name and its highest"),
        ({"pdo": 0}, "pdo.* must be a number"),
        ({"odds": "50:1"}, "odds.* must be a number"),
        ({"points": float("nan")}, "points.* must be a number"),
    ],
)
def test_bad_options_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        breakeven.train(loans(), **LOANS, **given, registry=None)


def test_three_classes_are_refused(shared_registry):
    with pytest.raises(InputError, match=r"points.* needs two classes"):
        breakeven.train(grades(), target="grade", points=600, registry=None)
    with pytest.raises(InputError, match=r"grades.* needs two classes"):
        breakeven.policy("grades", registry=shared_registry, grades="A=1")


def test_points_are_never_higher_for_the_riskier(registry):
    turned = LOANS | {"positive": "good", "favourable": "good", "folds": 2, "registry": None}
    for given in ({"model": "scorecard"}, {"pdo": 40}):
        with pytest.raises(InputError, match=r'Train with positive="bad"'):
            breakeven.train(loans(200), **turned, **given)
    assert breakeven.train(loans(200), **turned, decreasing="age").provenance.readability is None
    with pytest.raises(InputError, match="is the good outcome"):
        breakeven.policy(registry=registry, points=600, favourable="bad")
