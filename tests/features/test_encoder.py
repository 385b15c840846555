import math
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from breakeven import InputError
from breakeven.features.encoder import Encoder
from breakeven.features.frames import encode_frame
from breakeven.features.notes import row_warnings
from breakeven.features.schema import Feature, Schema

SCHEMA = Schema(
    (
        Feature("code", "category", ("00501", "5411", "Car", "NA")),
        Feature("amount", "number", low=0, high=100),
        Feature("owner", "category", ("false", "true")),
    )
)
ROW = {"amount": 1, "code": "Car", "owner": True}


def encoded(field, value):
    batch = Encoder(SCHEMA).encode_rows([ROW | {field: value}])
    return batch.matrix[0, SCHEMA.names.index(field)], [w["code"] for w in row_warnings(batch.notes, SCHEMA.names)]


@pytest.mark.parametrize(
    ("field", "values", "expected", "warnings"),
    [
        ("amount", [12, 12.0, "12", " 1.2e1 ", np.int32(12), Decimal(12)], 12, []),
        ("amount", [None, "", " "], math.nan, []),
        ("amount", [12_000], 12_000, ["out_of_range"]),
        ("code", [5411, 5411.0, "5411", "5411.0", np.int64(5411)], 1, []),
        ("code", ["Car", "CAR", "car "], 2, []),
        ("code", ["NA", "na"], 3, []),
        ("code", [None, "", "null"], math.nan, []),
        ("code", [501, "501", "boat", True], math.nan, ["unseen_category"]),
        ("owner", [True, "TRUE", 1, "1", np.True_], 1, []),
        ("owner", [False, "false", 0], 0, []),
    ],
)
def test_what_a_value_means(field, values, expected, warnings):
    for value in values:
        assert encoded(field, value) == (pytest.approx(expected, nan_ok=True), warnings), value


@pytest.mark.parametrize(
    ("field", "value"),
    [("amount", v) for v in (True, "NaN", "1_2", "inf", "secret", math.nan, math.inf, 10**400, [1], {}, b"1")]
    + [("code", v) for v in (math.nan, math.inf, "secret\ud800", ["secret"], {})],
)
def test_a_bad_value_is_named_by_row_and_field_but_not_repeated(field, value):
    with pytest.raises(InputError, match=f"row 1, field {field}: must be") as refusal:
        Encoder(SCHEMA).encode_rows([ROW, ROW | {field: value}])
    assert "secret" not in str(refusal.value.envelope())


def test_true_and_one_stay_apart_where_both_are_levels():
    encoder = Encoder(Schema((Feature("x", "category", ("1", "true")),)))
    assert encoder.encode_rows([{"x": x} for x in (1, True, 1.0, True)]).matrix.ravel().tolist() == [0, 1, 0, 1]


def test_cost_columns_travel_beside_the_features():
    batch = Encoder(SCHEMA, ("amount", "fee")).encode_rows([ROW | {"fee": 3}])
    assert (batch.matrix.tolist(), batch.values.tolist()) == ([[2, 1, 1]], [[1, 3]])


FRAME = {" AMOUNT": [1.5, math.nan, 3], "code": ["car", None, "boat"], "owner": [True, None, False], "other": [1, 2, 3]}


@pytest.mark.parametrize(
    "frame",
    [
        pl.DataFrame(FRAME),
        pl.DataFrame(FRAME).cast({"code": pl.Categorical, " AMOUNT": pl.Float32}),
        pl.DataFrame(FRAME | {" AMOUNT": ["1.5", "", "3"]}),
        pd.DataFrame(FRAME, index=[7, 5, 9]),
        pd.DataFrame(FRAME).astype({"code": "category", "owner": "boolean", " AMOUNT": "Float64"}),
        pd.DataFrame(FRAME | {" AMOUNT": ["1.5", None, 3], "code": ["Car", math.nan, 9]}),
    ],
)
def test_frames_mean_what_rows_mean(frame):
    batch = encode_frame(Encoder(SCHEMA), frame)
    np.testing.assert_array_equal(batch.matrix, [[2, 1.5, 1], [math.nan] * 3, [math.nan, 3, 0]])
    assert batch.noted == 1


@pytest.mark.parametrize("amounts", [[1, math.inf, 2], [None, True, False], ["1", "x", "2"]])
def test_a_fault_in_a_frame_names_its_row(amounts):
    with pytest.raises(InputError, match="row 1, field amount"):
        encode_frame(Encoder(SCHEMA), pl.DataFrame(FRAME | {" AMOUNT": amounts}, strict=False))


def test_a_column_that_is_not_there_is_named():
    with pytest.raises(InputError, match="not there: owner"):
        encode_frame(Encoder(SCHEMA), pl.DataFrame(FRAME).drop("owner"))
