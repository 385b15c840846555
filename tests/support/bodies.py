"""The same rows in each of the formats that the server takes."""

import io
import json
import struct

import numpy as np
import pyarrow as pa

ARROW = {"Content-Type": "application/vnd.apache.arrow.stream"}


def arrow_stream(table, **options):
    with pa.ipc.new_stream(body := io.BytesIO(), table.schema) as writer:
        writer.write_table(table, **options)
    return body.getvalue()


def columns_of(rows):
    return {name: [row[name] for row in rows] for name in rows[0]}


def tensors(rows):
    columns = columns_of(rows).items()
    return {
        "inputs": [{"name": name, "shape": [len(data)], "datatype": "BYTES", "data": data} for name, data in columns]
    }


def binary_tensors(rows):
    """As a client's keywords. A column of floats goes as numbers, and any other as text."""
    inputs, contents = [], []
    for name, values in columns_of(rows).items():
        numbers = all(value is None or type(value) is float for value in values)
        texts = (b"" if value is None else str(value).encode() for value in values)
        content = (
            np.array(values, float).tobytes() if numbers else b"".join(struct.pack("<I", len(t)) + t for t in texts)
        )
        kind = {"datatype": "FP64" if numbers else "BYTES", "parameters": {"binary_data_size": len(content)}}
        inputs.append({"name": name, "shape": [len(rows)], **kind})
        contents.append(content)
    head = json.dumps({"inputs": inputs}).encode()
    return {"content": head + b"".join(contents), "headers": {"Inference-Header-Content-Length": str(len(head))}}
