"""Compute twelve windows in Polars, and score a file: python -m peers.polars_score FOLDER INPUT OUTPUT."""

import json
import sys
from pathlib import Path

import lightgbm
import polars as pl

folder, source, output = map(Path, sys.argv[1:])
fields, table = json.loads((folder / "fields.json").read_text()), pl.read_csv(source)
# No two rows have the same time, so a window that is open at both ends leaves out only the row itself.
timed = table.lazy().select(pl.col("at").str.to_datetime("%FT%T%.fZ"), "card", "device", "amount", "outcome", one=1.0)
windows = []
for key, other in (("card", "device"), ("device", "card")):
    code = pl.col(other).cast(pl.Categorical).to_physical()
    by_key = timed.with_columns(pl.col(key).cast(pl.Categorical), code)
    expressions = {
        "hour": pl.col("one").rolling_sum_by("at", "1h", closed="none").fill_null(0),
        "day": pl.col("one").rolling_sum_by("at", "1d", closed="none").fill_null(0),
        "spent": pl.col("amount").rolling_sum_by("at", "7d", closed="none").fill_null(0),
        "usual": pl.col("amount").rolling_mean_by("at", "30d", closed="none"),
        "others": pl.col(other).n_unique().rolling("at", period="7d", closed="none"),
        "bad": pl.col("outcome").mean().rolling("at", period="30d", offset="-37d"),
    }
    windows.append(by_key.select(value.over(key).alias(f"{key}_{name}") for name, value in expressions.items()))
features = pl.concat([table, *pl.collect_all(windows)], how="horizontal").select(
    (pl.col(name).cast(pl.Enum(levels), strict=False).to_physical() if levels else pl.col(name)).cast(pl.Float64)
    for name, levels in fields.items()
)
probability = pl.Series(lightgbm.Booster(model_file=folder / "lightgbm.txt").predict(features.to_numpy()))
table.with_columns(probability=probability, threshold=0.2, label=(probability >= 0.2).cast(pl.Int8)).write_csv(output)
