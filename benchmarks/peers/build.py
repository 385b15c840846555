"""Fit, convert and compile one workload's models: python -m peers.build STEP FOLDER TREES DEPTH."""

import json
import os
import sys
from pathlib import Path

import joblib
import lightgbm
import lleaves
import numpy as np
import onnxmltools
import pandas as pd
import tl2cgen
import treelite
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

MOST_LEAVES = 64


def pipeline(folder, features, outcomes, trees, depth):
    """Categories are ordinal codes, the form that every peer scores fastest."""
    categories = list(features.select_dtypes(exclude="number"))
    ordinals = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    encoder = make_column_transformer((ordinals, categories), remainder="passthrough", verbose_feature_names_out=False)
    classifier = HistGradientBoostingClassifier(
        max_iter=trees, max_depth=depth, max_leaf_nodes=MOST_LEAVES, early_stopping=False, random_state=0
    )
    joblib.dump(make_pipeline(encoder, classifier).fit(features, outcomes), folder / "pipeline.joblib")
    levels = dict(zip(categories, (known.tolist() for known in encoder.transformers_[0][1].categories_), strict=True))
    (folder / "fields.json").write_text(
        json.dumps({name: levels.get(name) for name in encoder.get_feature_names_out()})
    )
    example = encoder.transform(features.head(1)).astype(np.float32)
    (folder / "pipeline.onnx").write_bytes(to_onnx(classifier, example, options={"zipmap": False}).SerializeToString())


def booster(folder, features, outcomes, trees, depth):
    """A LightGBM fit of the same size, since lleaves reads no other and scikit-learn gives no reasons."""
    matrix = joblib.load(folder / "pipeline.joblib")[0].transform(features)
    shape = {"objective": "binary", "max_depth": depth, "num_leaves": MOST_LEAVES, "num_threads": 1, "verbose": -1}
    fitted = lightgbm.train(shape, lightgbm.Dataset(matrix, outcomes), trees)
    fitted.save_model(folder / "lightgbm.txt")
    inputs = [("X", onnxmltools.convert.common.data_types.FloatTensorType([None, matrix.shape[1]]))]
    converted = onnxmltools.convert_lightgbm(fitted, initial_types=inputs, zipmap=False)
    (folder / "lightgbm.onnx").write_bytes(converted.SerializeToString())


def compiled(folder, features, *_):
    matrix, source = joblib.load(folder / "pipeline.joblib")[0].transform(features), folder / "lightgbm.txt"
    lleaves.Model(str(source)).compile(cache=str(folder / "lleaves.o"))
    model = treelite.frontend.load_lightgbm_model(source)
    tl2cgen.annotate_branch(model, tl2cgen.DMatrix(matrix), branches := folder / "branches.json")
    tuning = {"annotate_in": str(branches), "quantize": 1, "parallel_comp": os.cpu_count()}
    tl2cgen.export_lib(model, "gcc", folder / "tl2cgen.so", tuning, options=["-march=native"])


if __name__ == "__main__":
    step, folder, trees, depth = sys.argv[1:]
    table = pd.read_csv(Path(folder) / "table.csv", keep_default_na=False, na_values=[""])
    build = {"pipeline": pipeline, "booster": booster, "compiled": compiled}[step]
    build(Path(folder), table.iloc[:, :-1], table.iloc[:, -1], int(trees), int(depth))
