import asyncio
import io
import shutil

import httpx
import polars as pl
import pytest
from scipy.stats import binomtest

import breakeven
from support.samples import LOANS, loans
from support.traffic import client_of, counted, predictions, tensors

ARROW = "application/vnd.apache.arrow.stream"
ROWS = loans(3000, seed=5).drop("status").with_columns(id=pl.format("app-{}", pl.int_range(pl.len()))).to_dicts()


@pytest.fixture
def exploring(registry):
    return breakeven.policy(registry=registry, explore=0.3, promote=True)


def explored(answers):
    return [answer["explored"] for answer in answers]


def logged(client, rows=300):
    return client.get("/decisions", params={"limit": rows}).json()["decisions"][::-1]


def test_a_share_of_those_turned_away_is_let_through_and_logged_with_its_propensity(registry, exploring, location):
    chosen = exploring.predict(ROWS)["predictions"]
    with client_of(registry, log=location) as client:
        answers, stored = predictions(client, ROWS), logged(client)
        assert counted(client, "breakeven_explored_total") == sum(explored(answers))
    assert binomtest(sum(explored(answers)), sum(own["label"] == "bad" for own in chosen), 0.3).pvalue > 1e-6
    for own, answer in zip(chosen, answers, strict=True):
        assert answer["explored"] <= (own["label"] == "bad")
        through = {"label": "good", "expected_cost": pytest.approx(own["probability"] * LOANS["cost_fn"])}
        assert {name: answer[name] for name in own} == own | (through if answer["explored"] else {})
    for own, answer, found in zip(chosen[-300:], answers[-300:], stored, strict=True):
        assert found.items() >= answer.items()
        assert found["propensity"] == (0.3 if own["label"] == "bad" else 1)
        assert found["turned_away"] == ("bad" if answer["explored"] else None)


def test_asking_again_buys_no_second_draw(registry, exploring, location):
    rows = ROWS[:400]
    with client_of(registry, log=location) as client:
        first = explored(predictions(client, rows))
    breakeven.policy(registry=registry, explore=0.6, promote=True)
    with client_of(registry, log=location) as client:
        assert explored(predictions(client, rows[::-1], "/predict?version=2"))[::-1] == first
        wider = explored(predictions(client, rows))
    assert all(was <= now for was, now in zip(first, wider, strict=True))
    assert 0 < sum(first) < sum(wider)


def test_only_the_logs_own_key_tells_who_is_explored(registry, exploring, tmp_path):
    found = []
    for name in ("one.db", "other.db"):
        with client_of(registry, log=str(tmp_path / name)) as client:
            found.append(explored(predictions(client, ROWS[:600])))
    assert found[0] != found[1]


@pytest.mark.parametrize("own", [None, ""])
def test_rows_without_an_id_are_each_drawn_at_random(registry, exploring, sqlite, own):
    risky = next(row for row in ROWS if exploring.predict(row)["predictions"][0]["label"] == "bad") | {"id": own}
    with client_of(registry, log=sqlite) as client:
        assert binomtest(sum(explored(predictions(client, [risky] * 1000))), 1000, 0.3).pvalue > 1e-6


def test_every_codec_and_a_batch_of_single_rows_agree(registry, exploring, sqlite):
    rows, client = ROWS[:200], client_of(registry, log=sqlite)

    async def together():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(client.app), base_url="http://localhost") as caller:
            return await asyncio.gather(*(caller.post("/predict", json={"rows": [row]}) for row in rows))

    alone = [reply.json()["predictions"][0] for reply in asyncio.run(together())]
    arrow = client.post("/predict", json={"rows": rows}, headers={"Accept": ARROW})
    table = pl.read_ipc_stream(io.BytesIO(arrow.content))
    outputs = {
        o["name"]: o["data"] for o in client.post("/v2/models/loans/infer", json=tensors(rows)).json()["outputs"]
    }
    for name in ("explored", "label", "expected_cost"):
        assert [answer[name] for answer in alone] == table[name].to_list() == outputs[name]
    assert table["explored"].dtype == pl.Boolean
    assert counted(client, "breakeven_explored_total") == 3 * table["explored"].sum() > 0
    client.app.worker.log.close()


def test_nothing_explores_without_a_log_or_unasked(registry, exploring, sqlite):
    assert predictions(client_of(registry), ROWS[:300]) == exploring.predict(ROWS[:300])["predictions"]
    assert "explored" not in exploring.score(pl.DataFrame(ROWS[:300])).columns
    with client_of(registry, log=sqlite) as client:
        assert "explored" not in predictions(client, ROWS[:1], "/predict?version=1")[0]
        assert logged(client)[0]["propensity"] is None


def test_with_actions_only_the_declines_are_explored(shared_registry, tmp_path, sqlite):
    shutil.copytree(shared_registry / "review", tmp_path / "models" / "review")
    model = breakeven.policy(registry=tmp_path / "models", explore=1, promote=True)
    chosen = [prediction["action"] for prediction in model.predict(ROWS[:300])["predictions"]]
    with client_of(tmp_path / "models", log=sqlite) as client:
        answered = [answer["action"] for answer in predictions(client, ROWS[:300])]
        assert [found["turned_away"] or found["action"] for found in logged(client)] == chosen
    assert answered == [action.replace("decline", "approve") for action in chosen]
    assert set(chosen) == {"approve", "review", "decline"}


def test_a_rule_is_never_overruled_and_a_formula_gives_each_row_its_share(tmp_path, sqlite):
    rules = {"young": {"when": "age < 25", "then": "bad"}, "old": {"when": "age > 70", "then": "good"}}
    options = {"rules": {"rules": rules}, "explore": "(INCOME - 30) / 40 - probability / 4", "ignore": "income"}
    model = breakeven.train(loans(), **LOANS, model="logistic", folds=2, **options, registry=tmp_path / "models")
    with client_of(tmp_path / "models", log=sqlite) as client:
        predictions(client, ROWS[:1000])
        stored = logged(client, 1000)
    for row, own, found in zip(ROWS, model.predict(ROWS[:1000])["predictions"], stored, strict=False):
        share = 0 if row["income"] is None else min(max((row["income"] - 30) / 40 - own["probability"] / 4, 0), 1)
        assert found["propensity"] == pytest.approx(1 if own["label"] == "good" else 0 if row["age"] < 25 else share)
        if own["label"] == "bad" and found["propensity"] in (0, 1):
            assert found["explored"] == found["propensity"]
    assert {own["rule"] for own in stored} == {"young", "old", None}
    assert any(own["explored"] for own in stored)
