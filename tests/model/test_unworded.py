import polars as pl
import pytest

import breakeven
from breakeven.report.page import render
from support.cards import train_card
from support.processes import cli
from support.samples import loans

FRAME = loans(3000)
FEATURES = ["amount", "age", "income", "shop", "owner", "purpose"]
CODES = {name: {"text": f"About {name}", "features": [name]} for name in FEATURES}
ABSENT = {f"no_{name}": {"text": "Not given", "features": [name], "when": f"missing({name})"} for name in FEATURES}
MERGED = {"means": {"text": "Means", "features": FEATURES[:3]}}


def by_hand(model):
    served = model.score(FRAME[model.evidence.test.positions], reasons=1).filter(pl.col("label") == "bad")
    return served["reason_1_text"].null_count(), len(served)


@pytest.mark.parametrize("codes", [CODES, MERGED])
def test_the_summary_and_the_report_count_the_declines_that_lack_wording(codes, tmp_path):
    model = train_card(FRAME, tmp_path, reason_codes={"reasons": codes})
    lacking, declines = by_hand(model)
    assert lacking > 10
    for text in (" ".join(cli("show", "--registry", tmp_path).out.split()), render(model)):
        assert f"Of {declines} test declines, {lacking} (" in text
        assert "missing(income)" in text


def test_new_codes_are_measured_with_the_data_and_estimated_without(tmp_path):
    train_card(FRAME, tmp_path)
    for codes, data, about in ((CODES, None, "about "), (MERGED, FRAME, "")):
        model = breakeven.policy(registry=tmp_path, reason_codes={"reasons": codes}, data=data)
        lacking, declines = by_hand(model)
        assert f"Of {declines} test declines, {about}{lacking} (" in render(model)
    model = breakeven.policy(registry=tmp_path, reason_codes={"reasons": CODES | ABSENT}, data=FRAME)
    assert (
        sum(reason.declines for reason in model.provenance.main_reasons.reasons if not reason.worded)
        == by_hand(model)[0]
    )
