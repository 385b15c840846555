"""Windows in tables: training, scoring and comparing."""

import math
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import breakeven
from breakeven.batch import partition_scorer, score_folder
from breakeven.datasets.dataset import read_dataset
from breakeven.errors import InputError
from breakeven.options.reading import ReadOptions
from breakeven.options.spec import Spec
from breakeven.report.page import render
from support.payments import DERIVE, PAYMENTS, QUICK, START, WINDOWS, approximately, payments, table_by_hand
from support.processes import cli


def computed(frame, earlier=(), **options):
    spec = Spec.of("train", **QUICK | {"derive": DERIVE} | options)
    return read_dataset(frame, spec, earlier=earlier).frame.select(name for name, _ in spec.definitions).to_dicts()


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    path = tmp_path_factory.mktemp("registry")
    breakeven.train(payments(), **QUICK, derive=DERIVE, name="cards", registry=path)
    return path


@pytest.fixture(scope="module")
def model(registry):
    return breakeven.load(registry=registry)


ROWS = st.fixed_dictionaries(
    {
        "id": st.none() | st.sampled_from("abcdef"),
        "at": st.sampled_from([0, 0.5, 1, 2, 24, 25, 48, 49, 72, 120]).map(
            lambda hours: START + timedelta(hours=hours)
        ),
        "card": st.sampled_from(["x", "X", "y", None]),
        "shop": st.integers(1, 2),
        "amount": st.sampled_from([0.1, 0.2, 19.99, 20.0, 1e6]),
        "country": st.sampled_from(["DE", "FR", None]),
        "outcome": st.sampled_from(["fraud", "genuine", None]),
    }
)


@given(st.lists(ROWS, max_size=30))
def test_windows_equal_brute_force(rows):
    first = {"id": "z", "at": START, "card": "x", "shop": 1, "amount": 1.5, "country": "DE", "outcome": "fraud"}
    frame = pl.DataFrame([first, *rows])
    assert computed(frame) == approximately(table_by_hand(frame))


def test_a_busy_key_is_exact_but_for_distinct_which_reads_its_latest_thousand_cases():
    amounts = np.random.default_rng(0).lognormal(3, 3, 3000)
    times = [START + timedelta(seconds=second) for second in range(3000)]
    frame = pl.DataFrame({"at": times, "card": "x", "shop": range(3000), "amount": amounts, "outcome": "fraud"})
    last = computed(frame, id=None, derive={name: DERIVE[name] for name in ("n", "spent", "shops")})[-1]
    assert last == {"n": 2999, "spent": pytest.approx(math.fsum(amounts[:-1]), rel=2e-15), "shops": 1000}


def test_decimal_amounts_add_up_as_decimals():
    frame = payments(80).head(3).with_columns(card=pl.lit("x"), at=START, amount=pl.Series([0.1, 0.2, 5]))
    assert computed(frame, derive={"spent": DERIVE["spent"]})[-1] == {"spent": 0.3}


def test_only_rows_of_the_population_get_the_assumed_outcome():
    frame = payments(400, days=10).with_columns(outcome=pl.when(pl.col("outcome") == "fraud").then("outcome"))
    assumed = frame.with_columns(pl.col("outcome").fill_null(pl.when(pl.col("amount") > 30).then(pl.lit("genuine"))))
    options = {"derive": {"large": "amount > 30", "bad": DERIVE["bad"]}, "assume": "genuine", "where": "large"}
    assert [{"bad": row["bad"]} for row in computed(frame, **options)] == approximately(table_by_hand(assumed, ["bad"]))


@pytest.mark.parametrize("id", ["id", None])
def test_earlier_rows_count_once_even_if_the_table_repeats_them(id):
    frame = payments(400, days=10).unique("at", keep="first", maintain_order=True)
    expected = approximately(table_by_hand(frame)[300:])
    assert computed(frame[300:], [frame[:300]], id=id) == expected
    assert computed(frame[300:], [frame], id=id) == expected


def test_rows_with_incomplete_windows_are_not_trained_on(model):
    times = payments()["at"]
    early = (times < times[0] + timedelta(days=5)).sum()
    assert model.provenance.left_out["whose windows reach back before the first row"] == early
    assert model.evidence.out_of_fold.positions.min() >= early
    assert list(model.request.kinds) == ["shop", "amount", "country", "card"]
    assert set(WINDOWS) < set(model.schema.names)


def test_score_agrees_with_the_test_scores_and_with_predict_on_values_by_hand(model):
    frame, test = payments(), model.evidence.test
    scored = model.score(frame.reverse().sort("at", maintain_order=True).sort(pl.col("id").str.slice(1).cast(int)))
    assert scored["probability"].gather(test.positions).to_list() == test.probabilities[:, 0].tolist()
    assert "--earlier" in scored["error"][0]
    assert scored["probability"][0] is None
    rows = [row | windows for row, windows in zip(frame.to_dicts(), table_by_hand(frame), strict=True)][-50:]
    predicted = [prediction["probability"] for prediction in model.predict(rows)["predictions"]]
    assert predicted == pytest.approx(scored["probability"][-50:].to_list(), rel=1e-9)
    assert model.score(frame[-50:].to_dicts(), earlier=frame[:-50].to_pandas()).equals(scored[-50:])


def test_predict_names_the_windows_that_it_lacks(model):
    with pytest.raises(InputError, match=r"not there: n, spent.*no history here"):
        model.predict(payments().head(1))


def test_files_and_folders_score_as_one_table(model, registry, tmp_path):
    frame = payments(seed=1)
    expected = model.score(frame)["probability"][500:].to_list()
    frame[:500].write_csv(earlier := tmp_path / "earlier.csv")
    frame[500:].write_csv(tmp_path / "later.csv")
    output = tmp_path / "scored.parquet"
    assert (
        cli("score", tmp_path / "later.csv", "--earlier", earlier, "--output", output, "--registry", registry).status
        == 0
    )
    assert pl.read_parquet(output)["probability"].to_list() == expected
    (folder := tmp_path / "parts").mkdir()
    for name, part in {"a": frame[1000:], "b": frame.clear(), "c": frame[500:1000]}.items():
        part.write_parquet(folder / f"{name}.parquet")
    score_folder(model, folder, tmp_path / "out", earlier=earlier)
    assert pl.read_parquet([tmp_path / "out" / f"{name}.parquet" for name in "ca"])["probability"].to_list() == expected
    with pytest.raises(InputError, match="other partitions"):
        partition_scorer(model)


def test_a_test_file_continues_the_training_table():
    frame = payments()
    model = breakeven.train(frame[:1100], test=frame[1100:], **QUICK, derive=DERIVE, registry=None)
    test = model.evidence.test
    assert (
        model.score(frame)["probability"].gather(test.positions + 1100).to_list() == test.probabilities[:, 0].tolist()
    )


def test_compare_computes_each_versions_own_windows(tmp_path):
    for formula in ('count(by=card, over="1h")', 'count(by=shop, over="2d")'):
        breakeven.train(payments(), **QUICK, derive={"n": formula}, name="cards", registry=tmp_path)
    frame = payments(seed=2).with_columns(pl.col("id") + "x", pl.col("amount") + 0.001)
    result = breakeven.compare(frame[300:], earlier=frame[:300], registry=tmp_path)
    mature = (frame["at"] <= frame["at"].max() - timedelta(days=2))[300:]
    for side, version in (("baseline", 1), ("candidate", 2)):
        flagged = (
            breakeven.load(registry=tmp_path, version=version).score(frame)["label"][300:].filter(mature) == "fraud"
        )
        assert result[side]["rates"]["flag_rate"] == pytest.approx(flagged.mean())
    assert any("reach back" in remark for remark in breakeven.compare(frame, registry=tmp_path)["remarks"])


def test_compare_reads_the_earlier_file_as_it_reads_the_table(tmp_path):
    def saved(frame, name, date_format):
        frame.write_csv(tmp_path / name, datetime_format=f"{date_format} %H:%M:%S")
        return tmp_path / name

    options = {"registry": tmp_path / "registry", "name": "cards"}
    month_first = saved(payments(), "training.csv", "%m/%d/%Y")
    for formula in ('count(by=card, over="1d")', 'count(by=shop, over="2d")'):
        breakeven.train(month_first, **QUICK, derive={"n": formula}, **options)
    frame = payments(seed=2).with_columns(pl.col("id") + "x", pl.col("amount") + 0.001)

    def compared(date_format, reading):
        table, earlier = saved(frame[300:], "table.csv", date_format), saved(frame[:300], "earlier.csv", date_format)
        return breakeven.compare(table, earlier=earlier, reading=reading, **options)

    assert compared("%d/%m/%Y", ReadOptions(date_order="dmy")) == compared("%Y-%m-%d", ReadOptions())


def test_compare_charges_a_costs_file_that_reads_a_derived_column(tmp_path):
    for formula in ('count(by=card, over="1h")', 'count(by=shop, over="2h")'):
        derive = {"n": formula, "loss": "2 * amount"}
        breakeven.train(payments(), **QUICK, derive=derive, name="cards", registry=tmp_path)
    payments(seed=2).with_columns(pl.col("id") + "x").write_csv(file := tmp_path / "later.csv")
    payments(50, days=1).with_columns(pl.col("at") - timedelta(days=1)).write_csv(earlier := tmp_path / "earlier.csv")
    (costs := tmp_path / "costs.toml").write_text(
        '[actions.genuine]\ngenuine = 0\nfraud = "loss"\n[actions.fraud]\ngenuine = 5\nfraud = 0'
    )
    compare = "compare", file, "--earlier", earlier, "--registry", tmp_path, "--json"
    by_file, by_formula = cli(*compare, "--costs", costs).json(), cli(*compare, "--cost-fn", "2*amount").json()
    assert by_file["candidate"]["cost"] == by_formula["candidate"]["cost"]
    assert not any("reach back" in remark for remark in by_file["remarks"])


def test_retraining_on_a_table_computes_its_windows(tmp_path):
    live = breakeven.train(payments(), **QUICK, derive=DERIVE, name="cards", registry=tmp_path)
    later = payments(seed=3).with_columns(pl.col("id") + "x")
    retrained = breakeven.retrain(later, registry=tmp_path).model
    fresh = breakeven.train(later, **QUICK, derive=DERIVE, registry=None)
    assert retrained.request == live.request
    assert retrained.evidence.test.probabilities.tolist() == fresh.evidence.test.probabilities.tolist()


def test_a_window_in_a_formula_hides_no_leak():
    frame = payments().with_columns(refunded=pl.col("amount") * (pl.col("outcome") == "fraud"))
    with pytest.raises(InputError, match="column share gives the target away"):
        breakeven.train(
            frame, **QUICK, derive=f"share = refunded / (1 + {DERIVE['spent']})", ignore="refunded", registry=None
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"derive": "n = count(card)"}, r'write a window as count\(by=COLUMN, over="1h"\)'),
        ({"derive": "n = count(by=card, over=60)"}, "over takes a length of time"),
        ({"derive": "n = count(by='card', over='1h')"}, "columns, without quotes"),
        ({"derive": "n = count(by=outcome, over='1h')"}, "uses the target"),
        ({"derive": "n = sum(country, by=card, over='1h')"}, "must be a number, but this is text"),
        ({"derive": "n = max(count(by=shop, over='1h'), by=card, over='1h')"}, "cannot hold another window"),
        ({"derive": {"n": DERIVE["n"], "m": "max(n, by=card, over='1h')"}}, "depends on a window"),
        ({"derive": {"n": DERIVE["n"]}, "time": None, "label_delay": None}, "needs time"),
        ({"derive": {"bad": DERIVE["bad"]}, "label_delay": None}, "needs label_delay"),
        ({"derive": {"n": DERIVE["n"]}, "prevalence": 0.01}, "windows need every case.*earlier"),
        ({"derive": "n = count(by=card, over='40d')"}, "every training row has a window that reaches back"),
        ({"derive": "x = card in list('stolen')"}, "cannot read a list"),
        ({"cost_fn": DERIVE["spent"]}, "cost_fn cannot hold sum"),
        ({"earlier": payments(80)}, "earlier is for windows"),
    ],
)
def test_a_window_that_cannot_be_computed_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        breakeven.train(payments(400), **QUICK | options, registry=None)


def test_history_keeps_the_windows_that_help_and_prints_them_as_options(tmp_path):
    payments(3000, days=24).write_parquet(data := tmp_path / "cards.parquet")
    options = [f"--{name.replace('_', '-')}={value}" for name, value in QUICK.items()]
    result = cli("train", data, *options, "--history", "card", "--registry", tmp_path / "models")
    model = breakeven.load(registry=tmp_path / "models")
    chosen = model.provenance.spec.derive
    assert all(f"--derive '{text}'" in result.out for text in chosen)
    assert 1 <= len(chosen) <= 8
    assert max(window.seconds for window in model.windows.by_name.values()) <= 6 * 86_400
    plain = breakeven.train(data, **QUICK, ignore="card", registry=None)
    assert model.metrics()["auc"] > 0.8 > 0.72 > plain.metrics()["auc"]
    copied = breakeven.train(data, **QUICK, derive=chosen, registry=None)
    assert copied.evidence.test.probabilities.tolist() == model.evidence.test.probabilities.tolist()
    assert chosen[0].split()[0] in render(model)


def test_a_scorecards_sql_takes_windows_as_columns(tmp_path):
    derive = {"n": DERIVE["n"], "busy": 'count(by=card, over="2h") + 1'}
    breakeven.train(payments(), **PAYMENTS, model="scorecard", folds=2, derive=derive, name="c", registry=tmp_path)
    assert cli("scorecard", "--output", tmp_path / "card.sql", "--registry", tmp_path).status == 0
    assert 'must supply the column "n", which is: count(by=card, over="1h")' in (tmp_path / "card.sql").read_text()
