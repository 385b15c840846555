"""What a model server is given to score rows with: the Pipeline, or the same trees on ONNX Runtime."""

import os

from peers.served import FOLDER


def load_scorer():
    if os.environ["PEER_MODEL"] == "onnx":
        from peers.rows import matrix_of
        from peers.runtime import onnx_scorer

        score = onnx_scorer(FOLDER / "pipeline.onnx")
        return lambda rows: score(matrix_of(rows)).tolist()
    import joblib
    import pandas as pd

    pipeline = joblib.load(FOLDER / "pipeline.joblib")
    return lambda rows: pipeline.predict_proba(pd.DataFrame(rows))[:, 1].tolist()
