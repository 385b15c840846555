from dataclasses import replace
from xml.etree import ElementTree

import pytest

import breakeven
from support.samples import loans


def rows_of(model):
    table = ElementTree.fromstring(model._repr_html_())
    assert {part.tag for part in table.iter()} == {"table", "caption", "b", "tr", "th", "td"}
    return {"title": "".join(table[0].itertext())} | {name.text: text.text for name, text in table[1:]}


@pytest.mark.parametrize(
    ("name", "decision"),
    [
        ("loans", "bad from a probability of 0.2, set by the costs"),
        ("amounts", "bad from the row's own cutoff, set by the costs"),
        ("review", "review"),
        ("grades", "A, B, C"),
    ],
)
def test_a_notebook_shows_the_decision_and_the_test_figures(shared_registry, name, decision):
    model = breakeven.load(name, registry=shared_registry)
    rows, metrics = rows_of(model), model.metrics()
    assert rows["title"] == f"{name}, version 1"
    assert decision in rows["Decision"]
    assert float(rows["Total cost"].split()[0].replace(",", "")) == pytest.approx(metrics["cost"]["total"], abs=0.005)
    assert float(rows["AUC"].split()[0]) == pytest.approx(metrics["auc"], abs=0.0005)


def test_a_what_if_shows_its_own_terms_and_claims_no_saving_that_is_not_shown(shared_registry):
    model = breakeven.load("loans", registry=shared_registry)
    clear = breakeven.load("grades", registry=shared_registry)
    assert float(rows_of(clear)["Saved"].split()[0]) == pytest.approx(clear.metrics()["cost"]["saved"], abs=0.005)
    rows = rows_of(model.with_policy(threshold=1))
    assert rows["title"] == "loans, not stored"
    assert rows["Saved"].startswith("no saving is shown")
    assert rows_of(model.with_policy(max_flag_rate=0.1))["Limits"] == "max_flag_rate 0.1"


def test_a_users_text_stays_text():
    markup = "<img src=x>&amp;"
    table = loans(300).rename({"age": f"{markup}1", "status": f"{markup}2"})
    options = {"target": f"{markup}2", "positive": "bad", "cost_fp": 1, "cost_fn": f"`{markup}1`"}
    model = breakeven.train(table, **options, model="logistic", folds=1, registry=None)
    rows = rows_of(replace(model, name=markup))
    assert all(markup in rows[name] for name in ("title", "Predicts", "From", "Costs"))


def test_repr_is_one_line_and_works_out_no_figure(shared_registry):
    model = breakeven.load("loans", registry=shared_registry)
    assert repr(model) == "<Model 'loans', version 1: boosting-shallow for 'status' from 6 field(s)>"
    assert "evaluation" not in vars(model)
