"""ONNX Runtime on one thread."""

import onnxruntime


def onnx_scorer(path):
    """A function from a float32 matrix to the positive class's probabilities."""
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda matrix: session.run(["probabilities"], {"X": matrix})[0][:, 1]
