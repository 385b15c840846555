"""Score a file with pandas, through its quickest reader: python -m peers.pandas_score PIPELINE INPUT OUTPUT."""

import sys

import joblib
import pandas as pd

pipeline, source, output = sys.argv[1:]
frame = pd.read_csv(source, engine="pyarrow", keep_default_na=False, na_values=[""])
probability = joblib.load(pipeline).predict_proba(frame)[:, 1]
frame.assign(probability=probability, threshold=0.2, label=(probability >= 0.2).astype(int)).to_csv(output, index=False)
