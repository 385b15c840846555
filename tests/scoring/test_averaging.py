"""A value that the model never learned scores as an average known one, in every family."""

import io
import zipfile
from itertools import product

import joblib
import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit

import breakeven
from breakeven.features.schema import Feature, Schema
from breakeven.model.predictor import Predictor
from breakeven.options.spec import FAMILIES
from breakeven.scoring.averaging import Averaging
from breakeven.scoring.scorers import Blend
from support.traffic import client_of, labels_of, report

COSTS = {"target": "status", "positive": "bad", "cost_fp": 1, "cost_fn": 4}
EMAIL = "jo.bloggs@example.org"
ROW = {"job": "clerk", "region": "north", "debts": 2, "cards": 1}


def applications(rows=1500, seed=0):
    """A missing `job` is common and very safe. So are the rare jobs, and the few rows that lack `debts` or `region`."""
    random = np.random.default_rng(seed)
    job = random.choice(np.array(["clerk", "driver", "sales", None]), rows, p=[0.35, 0.25, 0.2, 0.2])
    region = random.choice(np.array(["north", "south"], object), rows)
    debts, cards = random.integers(0, 5, (2, rows)).astype(float)
    risk = np.select([job == "clerk", job == "driver", job == "sales"], [-0.7, 0.3, 1.2], -4)
    bad = random.random(rows) < expit(risk + 0.6 * (debts - 2) + 0.4 * (cards - 2) + (region == "south") - 0.5)
    job[:60], debts[60:68], region[68:76], bad[:76] = [f"job {n}" for n in range(60)], np.nan, None, False
    columns = {"job": job.tolist(), "region": region.tolist(), "debts": debts, "cards": cards}
    return pl.DataFrame(columns | {"status": np.where(bad, "bad", "good")}).fill_nan(None)


def log_odds(model, rows):
    """Before any floor, and with several classes against the first."""
    probabilities = model.score(rows).select("^probability.*$").to_numpy()
    if probabilities.shape[1] > 1:
        return np.log(probabilities[:, 1:] / probabilities[:, :1])
    return np.log(np.exp(logit(probabilities)) - model.predictor.calibration.least_odds)


@pytest.mark.parametrize(
    ("family", "classes"), [*product(FAMILIES, [2]), *product(["logistic", "boosting", "knn"], [3])]
)
def test_an_unlearned_value_scores_as_the_average_known_one(family, classes, tmp_path):
    frame, options = applications(), COSTS
    if classes == 3:
        frame = frame.with_columns(status=pl.when(pl.col("cards") == 4).then(pl.lit("late")).otherwise("status"))
        frame, options = frame.with_columns(pl.col("cards") // 3), {"target": "status"}
    breakeven.train(frame, **options, model=family, optional="cards", folds=2, registry=tmp_path)
    model = breakeven.load(registry=tmp_path)
    trained = frame[np.setdiff1d(np.arange(len(frame)), model.evidence.test.positions)]
    unlearned = [("job", "Unemployed"), ("job", "job 7"), *((name, None) for name in ("region", "debts", "cards"))]
    for name, value in unlearned:
        known = trained[name].drop_nulls().value_counts().filter(pl.col("count") > 1)
        average = np.average(log_odds(model, [ROW | {name: each} for each in known[name]]), 0, known["count"])
        gap = log_odds(model, [ROW | {name: value}])[0] - average
        # A card rounds to a whole point, toward more risk.
        assert (gap > -1e-6).all()
        assert (gap < (np.log(2) / 20 if family == "scorecard" else 1e-6)).all()
    if classes == 2:
        assert log_odds(model, [ROW | {"job": None}]) < log_odds(model, [ROW | {"job": "Unemployed"}]) - 1

    rows = [ROW, *(ROW | {name: value} for name, value in unlearned), ROW | dict(unlearned)]
    together = model.predict(rows, reasons=4)["predictions"]
    assert together == [model.predict(row, reasons=4)["predictions"][0] for row in rows]
    for each in together if classes == 2 else ():
        total = each["base"] + sum(reason["contribution"] for reason in each["reasons"])
        assert total == pytest.approx(logit(each["probability"]), abs=1e-9)
    served = model.score(pl.DataFrame(rows)).select("^probability.*$").to_numpy()
    estimator = joblib.load(tmp_path / "model/versions/1/estimator.joblib")
    assert estimator.predict_proba(pl.DataFrame(rows))[:, -served.shape[1] :] == pytest.approx(served, abs=1e-9)


def test_a_blend_is_averaged_too():
    parts = [breakeven.train(applications(), **COSTS, model=f, folds=2, registry=None) for f in ("spline", "boosting")]
    blend = Blend(*(model.predictor.scorer for model in parts), 0.3, 0.7)
    predictor = Predictor(parts[0].classes, parts[0].schema, blend, parts[0].predictor.calibration)
    matrix = parts[0].encode([ROW | {"job": "Unemployed"}, ROW | {"debts": None, "region": None}]).matrix
    additive, trees = (model.predictor.margins(matrix) for model in parts)
    assert predictor.margins(matrix) == pytest.approx(0.3 * additive + 0.7 * trees)
    explainer = predictor.explainer
    assert explainer.base + explainer.terms(matrix).sum(axis=1) == pytest.approx(logit(predictor.probabilities(matrix)))


def test_several_unlearned_values_are_averaged_independently():
    halves = {"typical": (-1.0, 1.0), "typical_shares": (0.5, 0.5), "missing_learned": False}
    averaging = Averaging(Schema(tuple(Feature(name, "number", **halves) for name in "ab")))
    matrix = np.array([[np.nan, np.nan], [np.nan, 3], [2, 3]])
    assert averaging.apply(lambda rows: rows.sum(axis=1, keepdims=True), matrix).ravel().tolist() == [0, 3, 5]
    # Moving together, the two would give 1.
    assert abs(averaging.apply(lambda rows: rows.prod(axis=1, keepdims=True), matrix)[0, 0]) < 0.4


def test_many_known_values_are_averaged_closely():
    random = np.random.default_rng(0)
    shop, amount = random.integers(0, 200, 6000), random.lognormal(0, 1, 6000)
    bad = random.random(6000) < expit(random.normal(0, 1, 200)[shop] + 0.4 * amount - 1.5)
    frame = pl.DataFrame({"shop": [f"s{n}" for n in shop], "amount": amount, "status": np.where(bad, "bad", "good")})
    model = breakeven.train(frame, **COSTS, model="logistic", optional="amount", folds=2, registry=None)
    for name, value in (("shop", "new"), ("amount", None)):
        rows = [{"shop": "s1", "amount": 1.0, name: each} for each in (value, *frame[name])]
        unlearned, *known = log_odds(model, rows).ravel()
        assert unlearned == pytest.approx(np.mean(known), abs=0.05)


@pytest.mark.parametrize("family", ["logistic", "boosting", "scorecard"])
def test_the_out_of_fold_scores_of_rare_levels_are_average_too(family):
    model = breakeven.train(applications(), **COSTS, model=family, folds=3, registry=None)
    scores, jobs = model.evidence.out_of_fold, applications()["job"]
    rare, known = (
        own.fill_null(False).to_numpy()[scores.positions] for own in (jobs.str.contains(" "), ~jobs.str.contains(" "))
    )
    assert logit(scores.probabilities[rare]).mean() == pytest.approx(logit(scores.probabilities[known]).mean(), abs=0.4)


def stored_text(registry):
    """Every file of a registry, with NumPy's archives opened and their wide characters narrowed."""
    for path in (path for path in registry.rglob("*") if path.is_file()):
        content = path.read_bytes()
        if path.suffix == ".npz":
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                content = b"".join(map(archive.read, archive.namelist()))
        yield content.replace(b"\0", b"").decode("latin-1")


@pytest.mark.parametrize("family", ["logistic", "lasso", "scorecard", "boosting"])
def test_a_level_sent_once_never_reaches_the_registry(family, tmp_path):
    registry, log = tmp_path / "models", str(tmp_path / "log.db")
    derive = 'work = "none" if cards > 9 else job'
    breakeven.train(applications(600), **COSTS, model=family, derive=derive, audit="region", folds=2, registry=registry)
    cases = applications(600, seed=1).with_row_index("id")
    cases[100, "job"] = cases[550, "region"] = EMAIL
    with client_of(registry, log=log) as client:
        labels_of(client, cases)
        report(client, cases)
    assert breakeven.retrain(log=log, since="1d", registry=registry).model.provenance.training_rows == 450
    text = "".join(stored_text(registry))
    assert "driver" in text
    assert EMAIL not in text


@pytest.mark.parametrize(("customers", "stored"), [(1, False), (3, False), (4, True)])
def test_a_level_is_counted_by_customer_and_never_by_weight(customers, stored):
    frame = applications(400).with_columns(customer=pl.int_range(pl.len()) + 10, weight=1)
    repeats = applications(120, seed=1).tail(40).with_columns(job=pl.lit(EMAIL))
    repeats = repeats.with_columns(customer=pl.int_range(pl.len()) % customers, weight=50)
    options = {"group": "customer", "weight": "weight", "model": "logistic", "folds": 2, "registry": None}
    test = applications(400, seed=2).with_columns(customer=pl.int_range(pl.len()) + 1000, weight=1)
    model = breakeven.train(pl.concat([frame, repeats]), test=test, **COSTS, **options)
    assert (EMAIL in model.schema.features[0].levels) == stored


def test_a_tiny_table_keeps_the_levels_that_a_tenth_of_it_shares():
    frame = pl.DataFrame(
        {"job": [*"aaaabbbbccccddd", EMAIL], "status": ["bad", "good"] * 8, "x": np.sqrt(range(16)) % 1}
    )
    model = breakeven.train(frame, test=frame, test_on_seen=True, **COSTS, model="logistic", folds=2, registry=None)
    assert model.schema.features[0].known_levels == ("a", "b", "c", "d")


def test_a_column_of_rare_levels_only_says_whether_it_has_a_value():
    frame = applications(600).with_columns(
        note=pl.when(pl.col("debts") > 2).then(pl.format("note {}", pl.int_range(pl.len()) // 2))
    )
    options = {"feature": ["note", "cards"], "folds": 2, "registry": None}
    for family in ("scorecard", "boosting"):
        model = breakeven.train(frame, **COSTS, **options, model=family)
        first, new, none = model.score([{"cards": 1, "note": note} for note in ("note 50", "new", None)])["probability"]
        assert first == new > none
