"""The tuned ONNX service, with LightGBM's `pred_contrib` for four reasons and a SQLite log with group commit."""

import asyncio
import gc
import os
import sqlite3
import time
import uuid
from itertools import chain
from queue import SimpleQueue
from threading import Thread

import lightgbm
import numpy as np
import orjson
from fastapi import FastAPI, Response

from peers.rows import matrix_of, validate
from peers.runtime import onnx_scorer
from peers.served import FIELDS, FOLDER, predictions

score = onnx_scorer(FOLDER / "lightgbm.onnx")
booster = lightgbm.Booster(model_file=FOLDER / "lightgbm.txt")
names, waiting = list(FIELDS), SimpleQueue()


def commit_groups():
    """One statement, which is its own transaction, for all the decisions that came during the last."""
    log = sqlite3.connect(os.environ["PEER_LOG"], isolation_level=None)
    log.executescript(
        "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;"
        "CREATE TABLE decisions (id TEXT PRIMARY KEY, at REAL, inputs BLOB, prediction BLOB)"
    )
    while True:
        group = [waiting.get()]
        group += [waiting.get() for _ in range(waiting.qsize())]
        rows = [row for rows, _ in group for row in rows]
        log.execute(f"INSERT INTO decisions VALUES {','.join(['(?,?,?,?)'] * len(rows))}", [*chain(*rows)])
        group[0][1].get_loop().call_soon_threadsafe(settle, group)


def settle(group):
    for _, committed in group:
        committed.set_result(None)


async def predict(request):
    return await decide(request, validate(await request.body())["rows"])


async def decide(request, rows, blocked=()):
    """Score, explain and log the rows. Those whose indices are in `blocked` are declined."""
    matrix, now, entries = matrix_of([row.copy() for row in rows], np.float64), time.time(), []
    made, everyone = predictions(score(matrix.astype(np.float32))), "adverse_only" not in request.query_params
    for index in blocked:
        made[index]["label"] = 1
    for row, numbers, prediction in zip(rows, matrix, made, strict=True):
        prediction["reasons"] = []
        if everyone or prediction["label"]:
            *terms, prediction["base"] = booster.predict(numbers[None], pred_contrib=True, num_threads=1)[0].tolist()
            for at in sorted(range(len(terms)), key=terms.__getitem__, reverse=True)[:4]:
                prediction["reasons"].append({"feature": names[at], "value": row[names[at]], "contribution": terms[at]})
        prediction["decision_id"] = f"{time.time_ns():x}-{uuid.uuid4().hex[:16]}"
        entries.append((prediction["decision_id"], now, orjson.dumps(row), orjson.dumps(prediction)))
    waiting.put((entries, committed := asyncio.get_running_loop().create_future()))
    await committed
    return Response(orjson.dumps({"predictions": made}), media_type="application/json")


Thread(target=commit_groups, daemon=True).start()
app = FastAPI(openapi_url=None)
app.add_route("/predict", predict, methods=["POST"])
gc.freeze()
