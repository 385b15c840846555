"""The independent answer throughout is the Pipeline's own `predict_proba`."""

import pickle
import warnings
from random import Random

import joblib
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from hypothesis import settings
from scipy.special import expit, logit
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    RobustScaler,
    StandardScaler,
    TargetEncoder,
)
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

import breakeven
from breakeven import InputError
from breakeven.monitoring.drift import ScoredBatch, measure_drift
from breakeven.scoring.scorers import Binned
from breakeven.training.importers.curves import InputCurve
from support.foreign import NUMBERS, awkward, gap, imported, loan_frame
from support.processes import cli
from support.samples import LOAN_OPTIONS

CATEGORIES = ["purpose", "shop", "trade code"]


def raw(rows, seed):
    frame, bad = loan_frame(rows, seed)
    return frame.astype({"purpose": "str", "shop": "str", "trade code": int}), bad


X, Y = raw(400, 0)
HELD, HELD_Y = raw(200, 1)
TREES = {"n_estimators": 6, "max_depth": 4, "random_state": 0}
LOGISTIC = LogisticRegression(solver="newton-cholesky")
XGBOOST = xgboost.XGBClassifier(**TREES, n_jobs=1)
LIGHTGBM = lightgbm.LGBMClassifier(**TREES, n_jobs=1, verbose=-1, min_child_samples=5, min_data_per_group=5)
HISTOGRAMS = HistGradientBoostingClassifier(max_iter=6, max_depth=4)
MODELS = [LOGISTIC, RandomForestClassifier(**TREES), GradientBoostingClassifier(**TREES), HISTOGRAMS, XGBOOST, LIGHTGBM]
SCALERS = [
    "passthrough",
    StandardScaler(),
    StandardScaler(with_mean=False),
    MinMaxScaler(),
    MinMaxScaler((-1, 2), clip=True),
    RobustScaler(),
    make_pipeline(RobustScaler(), MinMaxScaler(clip=True)),
]
IMPUTERS = [
    SimpleImputer(),
    SimpleImputer(strategy="median", add_indicator=True),
    SimpleImputer(strategy="constant", fill_value=0, add_indicator=True),
]
FILLERS = [
    "passthrough",
    SimpleImputer(strategy="most_frequent"),
    SimpleImputer(strategy="constant", add_indicator=True),
]
ENCODERS = [
    OneHotEncoder(handle_unknown="ignore"),
    OneHotEncoder(handle_unknown="ignore", drop="first"),
    OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=14, drop="if_binary"),
    OneHotEncoder(handle_unknown="warn", max_categories=4, drop="first", sparse_output=False),
    OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2, min_frequency=12),
    make_pipeline(TargetEncoder(cv=2), StandardScaler()),
]


@pytest.fixture(autouse=True)
def one_thread():
    with threadpool_limits(1):
        yield


def fitted(*steps, frame=X, labels=Y):
    with warnings.catch_warnings(action="ignore"):
        return clone(make_pipeline(*steps)).fit(frame, labels)


def columns(numbers, categories, **options):
    return ColumnTransformer([("numbers", numbers, NUMBERS), ("categories", categories, CATEGORIES)], **options)


def usual(**options):
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), RobustScaler())
    categories = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore"))
    return columns(numbers, categories, **options)


def hard_rows(version, *, unseen=True, gaps=True):
    """With gaps, unseen levels, each number that was fitted on, and numbers on and beside the copy's splits."""
    scorer = version.predictor.scorer
    trees = getattr(scorer, "shares", getattr(scorer, "trees", scorer))
    splits = {}
    for at, name in enumerate(version.schema.names):
        if name in NUMBERS:
            own = trees.threshold[trees.feature == at] if hasattr(trees, "threshold") else []
            splits[name] = [*own, *X[name].quantile([0, 0.25, 0.5, 1]), X[name].mean(), -1e4, 1e6]
    rows = pd.concat([awkward(HELD, splits, gaps=gaps), X], ignore_index=True)
    for name, level in zip(CATEGORIES, ["boat", "a new shop", 1234], strict=True) if unseen else ():
        rows[name] = rows[name].mask(np.random.default_rng(len(name)).random(len(rows)) < 0.2, level)
    return rows


def assert_the_same(pipeline, version, rows):
    with warnings.catch_warnings(action="ignore"):
        expected = pipeline.predict_proba(rows)
    allowed = 1e-6 if isinstance(pipeline[-1], xgboost.XGBModel) else 1e-9
    assert gap(version, rows, expected[:, 1] if expected.shape[1] == 2 else expected) < allowed


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("seed", range(settings().max_examples // 20))
def test_any_pipeline_gives_its_own_probabilities(model, seed):
    random = Random(len(MODELS) * seed + MODELS.index(model))
    imputer, scaler, filler, encoder = map(random.choice, (IMPUTERS, SCALERS, FILLERS, ENCODERS))
    if model in (HISTOGRAMS, XGBOOST, LIGHTGBM) and random.random() < 0.3:
        imputer = "passthrough"
    numbers = make_pipeline(*random.sample([imputer, scaler], 2))
    sparse = model is not HISTOGRAMS and random.random() < 0.6
    prepare = columns(numbers, make_pipeline(filler, encoder), sparse_threshold=float(sparse))
    prepare.set_params(
        remainder=random.choice(["drop", "passthrough"]), transformer_weights=random.choice([None, {"numbers": 0.3}])
    )
    after = random.choice(["passthrough", StandardScaler(with_mean=False)])
    classes = random.choice([2, 2, 3])
    labels, held_labels = (bad + (classes == 3) * (frame.age > 60) for frame, bad in ((X, Y), (HELD, HELD_Y)))
    pipeline = fitted(prepare, after, model, labels=labels)
    version = imported(pipeline, HELD, held_labels)
    assert_the_same(pipeline, version, hard_rows(version))


@pytest.mark.parametrize(("options", "missing"), [({"sparse_threshold": 1}, np.nan), ({"sparse_threshold": 0}, 0)])
def test_a_zero_that_xgboost_takes_as_missing_is_not_a_gap_that_was_imputed(options, missing, tmp_path):
    pipeline = fitted(usual(**options), clone(XGBOOST).set_params(missing=missing, n_estimators=20))
    imported(pipeline, HELD, HELD_Y, registry=tmp_path)
    version = breakeven.load(registry=tmp_path)
    assert isinstance(version.predictor.scorer, Binned)
    assert_the_same(pipeline, version, hard_rows(version))
    assert gap(imported(pipeline, HELD, HELD_Y, positive=0), HELD, pipeline.predict_proba(HELD)[:, 0]) < 1e-6


@pytest.mark.parametrize("sparse", [0, 1])
def test_lightgbm_reads_a_tiny_number_as_zero_only_in_a_dense_matrix(sparse):
    pipeline = fitted(columns("passthrough", ENCODERS[0], sparse_threshold=sparse), LIGHTGBM)
    rows = HELD.assign(balance=-float(np.float32(1e-35)))
    assert_the_same(pipeline, imported(pipeline, HELD, HELD_Y), rows)


@pytest.mark.parametrize("model", [LOGISTIC, XGBOOST], ids=["logistic", "xgboost"])
def test_reasons_name_the_raw_columns_and_add_up(model):
    version = imported(fitted(usual(sparse_threshold=1), model), HELD, HELD_Y, calibrate=True)
    row = {"amount": 900, "age": None, "income": None, "balance": 0, "purpose": "boat", "shop": "s3", "trade code": 42}
    reply = version.predict(row, reasons=20)
    answer = reply["predictions"][0]
    assert {reason["feature"]: reason["value"] for reason in answer["reasons"]} == row
    total = answer["base"] + sum(reason["contribution"] for reason in answer["reasons"])
    assert total == pytest.approx(logit(answer["probability"]), abs=1e-9)
    assert ("unseen_category", "purpose") in [(each["code"], each["field"]) for each in reply["warnings"]]


def test_unseen_levels_are_drift_only_if_the_held_out_rows_had_fewer():
    def with_boats(frame, share):
        return frame.assign(purpose=frame.purpose.mask(np.arange(len(frame)) % 10 < 10 * share, "boat"))

    version = imported(fitted(usual(), LOGISTIC), with_boats(HELD, 0.3), HELD_Y)
    assert version.schema.features[version.schema.names.index("purpose")].listed_levels == ("Home", "car", "travel")
    for share, drifted in ((0.3, False), (0.9, True)):
        batch = version.encode(with_boats(X, share))
        traffic = ScoredBatch(batch, version.predictor.probabilities(batch.matrix), np.zeros(len(X), np.int64))
        figures = measure_drift(version, [traffic])["features"]["purpose"]
        assert (figures["unseen_rate"], figures["drifted"]) == (share, drifted)


@pytest.mark.parametrize(
    "model",
    [clone(HISTOGRAMS).set_params(categorical_features=[4, 5, 6]), clone(LIGHTGBM).set_params(cat_column="4,5")],
)
def test_ordinal_codes_that_the_model_takes_as_categories(model):
    pipeline = fitted(
        columns("passthrough", OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)), model
    )
    version = imported(pipeline, HELD, HELD_Y)
    assert_the_same(pipeline, version, hard_rows(version))


@pytest.mark.parametrize("model", [HISTOGRAMS, LIGHTGBM, clone(XGBOOST).set_params(enable_categorical=True)])
def test_pandas_categories_that_pass_through_to_the_model(model):
    typed = dict.fromkeys(["purpose", "shop"], "category")
    scale = make_column_transformer((StandardScaler(), NUMBERS), ("drop", ["trade code"]), remainder="passthrough")
    pipeline = fitted(scale.set_output(transform="pandas"), model, frame=X.astype(typed))
    version = imported(pipeline, HELD, HELD_Y)
    assert_the_same(pipeline, version, hard_rows(version, unseen="XGB" not in type(model).__name__).astype(typed))


@pytest.mark.parametrize("model", [LOGISTIC, HISTOGRAMS])
def test_a_number_that_is_imputed_is_missing_and_its_neighbours_are_not(model):
    ours, theirs = (frame[NUMBERS].fillna(-999) for frame in (X, HELD))
    pipeline = fitted(SimpleImputer(missing_values=-999, add_indicator=True), StandardScaler(), model, frame=ours)
    version = imported(pipeline, theirs, HELD_Y)
    assert_the_same(pipeline, version, pd.concat([theirs, theirs.replace(-999, -999.00001)]))
    assert gap(version, HELD, pipeline.predict_proba(theirs)[:, 1]) < 1e-9


def test_a_word_that_is_imputed_is_not_an_unseen_level():
    ours, theirs = (frame.fillna({"purpose": "unknown"}) for frame in (X, HELD))
    fill = SimpleImputer(missing_values="unknown", strategy="most_frequent")
    pipeline = fitted(columns(SimpleImputer(), make_pipeline(fill, ENCODERS[0])), LOGISTIC, frame=ours)
    assert_the_same(pipeline, imported(pipeline, theirs, HELD_Y), theirs)


def test_a_category_past_the_limit_is_refused(monkeypatch):
    pipeline = fitted(usual(), MODELS[1])
    for module, message in (("folding", "sets of up to 31 levels"), ("pipeline", "shop has 30 levels")):
        monkeypatch.setattr(f"breakeven.training.importers.{module}.MOST_CELLS", 30)
        with pytest.raises(InputError, match=message):
            imported(pipeline, HELD, HELD_Y)


def test_where_the_pipeline_has_no_answer_a_category_counts_as_the_commonest():
    known = (frame.fillna({"purpose": "car", "income": 50}) for frame in (X, HELD))
    pipeline = fitted(columns(StandardScaler(), OneHotEncoder()), LOGISTIC, frame=next(known))
    version = imported(pipeline, held := next(known), HELD_Y)
    expected = pipeline.predict_proba(held.assign(purpose="car"))[:, 1]
    assert gap(version, held.assign(purpose=None), expected) < 1e-9
    assert "takes no missing purpose, shop, trade code; here one counts" in " ".join(version.provenance.remarks)


@pytest.mark.parametrize("model", [LOGISTIC, HISTOGRAMS, XGBOOST], ids=lambda model: type(model).__name__)
def test_an_unseen_level_that_the_pipeline_rejects_scores_as_the_average_known_one(model):
    pipeline = fitted(columns(SimpleImputer(), OneHotEncoder(sparse_output=False)), model)
    version = imported(pipeline, HELD, HELD_Y)
    assert_the_same(pipeline, version, HELD)
    shares = HELD.purpose[version.evidence.out_of_fold.positions].value_counts(normalize=True)
    odds = (share * logit(pipeline.predict_proba(HELD.assign(purpose=level))[:, 1]) for level, share in shares.items())
    assert gap(version, HELD.assign(purpose="boat"), expit(sum(odds))) < 1e-6


def test_pipelines_fitted_on_an_array_or_a_polars_frame():
    pipeline = fitted(SimpleImputer(), make_pipeline(MinMaxScaler(), LOGISTIC), frame=X[NUMBERS].to_numpy())
    version = imported(pipeline, HELD[NUMBERS], HELD_Y)
    assert gap(version, HELD, pipeline.predict_proba(HELD[NUMBERS].to_numpy())[:, 1]) < 1e-9
    # There a missing category is None.
    pipeline = fitted(columns(SimpleImputer(), TargetEncoder()), HISTOGRAMS, frame=pl.from_pandas(X))
    assert_the_same(pipeline, imported(pipeline, HELD, HELD_Y), pl.from_pandas(HELD))


def test_columns_that_are_dropped_or_were_empty_are_not_asked_for():
    prepare = make_column_transformer((SimpleImputer(), make_column_selector(dtype_include="float")), (PCA(), []))
    pipeline = fitted(prepare, LOGISTIC, frame=X.assign(income=np.nan))
    version = imported(pipeline, HELD[["amount", "balance"]], HELD_Y)
    assert list(version.request.kinds) == ["amount", "balance"]
    assert_the_same(pipeline, version, HELD)


@pytest.mark.parametrize("model", [LOGISTIC, LogisticRegression(), *MODELS[1:]], ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("sparse", [False, True])
def test_an_encoder_that_puts_out_float32(model, sparse):
    encoder = OneHotEncoder(handle_unknown="ignore", dtype=np.float32, sparse_output=sparse and model is not HISTOGRAMS)
    pipeline = fitted(columns("drop", make_pipeline(encoder, StandardScaler(with_mean=False))), model)
    assert gap(imported(pipeline, HELD, HELD_Y), HELD, pipeline.predict_proba(HELD)[:, 1]) < 1e-6


@pytest.mark.parametrize("model", [LOGISTIC, HISTOGRAMS])
def test_the_samplers_of_an_imbalanced_learn_pipeline_are_skipped(model):
    imblearn = pytest.importorskip("imblearn")
    under = imblearn.under_sampling.RandomUnderSampler(sampling_strategy=0.8, random_state=0)
    over = imblearn.over_sampling.SMOTE(random_state=0)
    pipeline = imblearn.pipeline.make_pipeline(under, usual(sparse_threshold=0), over, clone(model)).fit(X, Y)
    version = imported(pipeline, HELD, HELD_Y)
    assert_the_same(pipeline, version, hard_rows(version))
    # Calibration undoes the sampler's even classes.
    assert imported(pipeline, HELD, HELD_Y, calibrate=True).score(HELD)["probability"].mean() == pytest.approx(
        HELD_Y.mean(), abs=0.04
    )
    bare = imblearn.pipeline.make_pipeline(over, clone(model)).fit(X[["age", "balance"]], Y)
    assert_the_same(bare, imported(bare, HELD, HELD_Y), HELD[["age", "balance"]])


class Doubling(StandardScaler):
    pass


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([columns(make_pipeline(SimpleImputer(), PCA()), "drop"), LOGISTIC], 'step "pca" is a PCA.*score="COL"'),
        ([columns(FunctionTransformer(np.abs), "drop"), HISTOGRAMS], '"numbers" is a FunctionTransformer'),
        ([columns(Doubling(), "drop"), HISTOGRAMS], "is a Doubling"),
        ([usual(), SVC()], "cannot import a SVC.*score"),
        ([columns(make_pipeline(MinMaxScaler(), OrdinalEncoder()), "drop"), HISTOGRAMS], "encodes amount after a"),
        ([columns(MinMaxScaler(), "drop", transformer_weights={"numbers": -1}), HISTOGRAMS], "transformer_weights"),
        (
            [make_column_transformer((OrdinalEncoder(), ["age"]), (MinMaxScaler(), ["age"])), LOGISTIC],
            "age as a number and as a category",
        ),
        (
            [
                make_column_transformer((SimpleImputer(), ["age"]), (SimpleImputer(missing_values=18), ["age"])),
                LOGISTIC,
            ],
            "differ in their missing_values for age",
        ),
    ],
)
def test_what_cannot_be_copied_is_refused_by_name(steps, message):
    with pytest.raises(InputError, match=message):
        imported(fitted(*steps), HELD, HELD_Y)


def test_a_copy_that_is_one_bit_off_at_its_splits_is_not_published(monkeypatch):
    exact = InputCurve.last_up_to
    monkeypatch.setattr(InputCurve, "last_up_to", lambda *given: np.nextafter(exact(*given), np.inf))
    with pytest.raises(InputError, match="nothing was published"):
        imported(fitted(usual(sparse_threshold=0), HISTOGRAMS), HELD, HELD_Y)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_a_pickle_is_opened_only_on_the_command_lines_word(tmp_path):
    file, registry = tmp_path / "risk.joblib", tmp_path / "models"
    HELD.assign(status=HELD_Y.map({0: "good", 1: "bad"})).to_csv(tmp_path / "held.csv", index=False)
    command = ["import", file, "--held-out", tmp_path / "held.csv", "--registry", registry, *LOAN_OPTIONS]
    file.write_bytes(pickle.dumps(Touches(tmp_path / "opened")))
    (tmp_path / "trust.toml").write_text("trust_pickle = true")
    assert "--trust-pickle" in cli(*command).err
    assert cli(*command, "--config", tmp_path / "trust.toml").status == 2
    assert not (tmp_path / "opened").exists()

    joblib.dump(pipeline := fitted(usual(), LOGISTIC), file, compress=3)
    assert "risk version 1 is live" in cli(*command, "--trust-pickle", "--no-calibrate").out
    assert_the_same(pipeline, breakeven.load(registry=registry), HELD)
    assert {path.suffix for path in registry.glob("risk/versions/1/*")} == {".json", ".npz"}
    assert cli("report", "--registry", registry, "--output", tmp_path / "report.html").status == 0

    for content, message in ((file.read_bytes()[:200], "joblib cannot load it"), (b"CBM1....", "CatBoost")):
        file.write_bytes(content)
        refused = cli(*command, "--trust-pickle")
        assert (refused.status, message in refused.err, "--score COL" in refused.err) == (2, True, True)
