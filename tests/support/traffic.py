"""Requests for the `loans` model: in this process, or as a steady load on a real server."""

import http.client
import json
import time
from contextlib import closing, contextmanager
from threading import Event, Thread
from urllib.parse import urlsplit

import polars as pl
from prometheus_client.parser import text_string_to_metric_families
from starlette.testclient import TestClient

from breakeven.api.app import Service
from breakeven.api.settings import Settings
from breakeven.log.storage.decision_log import DecisionLog
from support.samples import loans

LOCAL = "http://localhost"
ROW = {"amount": 1200.5, "purpose": "car", "age": 40, "income": None, "shop": "s1", "owner": True}


def client_of(registry, **settings):
    return TestClient(Service(Settings(registry=str(registry), **settings)), base_url=LOCAL)


def predictions(client, rows, path="/predict"):
    reply = client.post(path, json={"rows": rows})
    assert reply.status_code == 200, reply.text
    return reply.json()["predictions"]


def applicants(rows, seed=1):
    return loans(rows, seed).with_columns(id=pl.format(f"app-{seed}-{{}}", pl.int_range(pl.len())))


def labels_of(client, frame, path="/predict"):
    """Or actions."""
    return pl.Series([own.get("action", own.get("label")) for own in predictions(client, frame.to_dicts(), path)])


def report(client, frame, target="status"):
    """The outcomes of these cases, by their ids."""
    reply = client.post("/outcomes", json={"outcomes": frame.select("id", label=target).to_dicts()})
    assert reply.status_code == 200, reply.text


def samples(text, name):
    """A metric's values, by its labels' values in the order of their names."""
    found = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {tuple(v for _, v in sorted(sample.labels.items())): sample.value for sample in found if sample.name == name}


def eventually(check, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
    return result


@contextmanager
def load(url, connections=4):
    """Yields a growing list of (status, reply). A connection that breaks adds (None, the error) and ends."""
    replies, stop, body = [], Event(), json.dumps({"rows": [ROW]}).encode()

    def run():
        with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
            try:
                while not stop.is_set():
                    connection.request("POST", "/predict", body)
                    response = connection.getresponse()
                    replies.append((response.status, json.loads(response.read())))
            except (OSError, http.client.HTTPException) as error:
                replies.append((None, repr(error)))

    threads = [Thread(target=run) for _ in range(connections)]
    for thread in threads:
        thread.start()
    try:
        yield replies
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def decision_ids(replies):
    return [reply["predictions"][0]["decision_id"] for status, reply in replies if status == 200]


def lost(location, ids):
    with closing(DecisionLog(location)) as log:
        return set(ids) - {row.decision_id for row in log.matching("decision_id", ids)}


def count_rows(location, table):
    with closing(DecisionLog(location)) as log, log._queries.transaction() as connection:
        return connection.exec_driver_sql(f"SELECT count(*) FROM {table}").scalar()


def tensors(rows):
    """As an inference request of the Open Inference Protocol."""
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    kinds = {name: "BYTES" if isinstance(data[0], str) else "FP64" for name, data in columns.items()}
    return {"inputs": [{"name": n, "shape": [len(rows)], "datatype": kinds[n], "data": d} for n, d in columns.items()]}


def counted(client, name="breakeven_decisions_total"):
    return sum(samples(client.get("/prometheus").text, name).values())
