"""Random sequences of requests, outcomes, erasures and restarts, against brute force and against training."""

from contextlib import ExitStack
from datetime import timedelta
from itertools import count

import polars as pl
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

import breakeven
from breakeven.datasets.dataset import read_dataset
from breakeven.log.history import pages
from breakeven.options.spec import Spec
from support.payments import DERIVE, QUICK, START, WINDOWS, approximately, payments, window_by_hand
from support.traffic import client_of

# The first rule declines, and the second makes the version read every window without waiting for history.
RULES = {
    "large": {"when": "amount > 1000", "then": "fraud"},
    "others": {"when": " or ".join(f"missing({name})" for name in WINDOWS) + " or amount > 0", "then": "genuine"},
}
OPTIONS = QUICK | {"derive": DERIVE, "assume": "genuine"}
IDS = st.sampled_from([f"case-{number}" for number in range(25)])
HOURS = st.sampled_from([0, 0, 0.5, 1, 2, 24, 25, 47, 48, 49, 72, 73, 100, 120])
ROWS = st.fixed_dictionaries(
    {
        "id": IDS,
        "at": HOURS.map(lambda hours: START + timedelta(days=40, hours=hours)),
        "card": st.sampled_from(["x", "x", "X", "y", None]),
        "shop": st.integers(100, 101),
        "amount": st.sampled_from([0.1, 0.2, 19.99, 20.0, 5000.0]),
        "country": st.sampled_from(["DE", "FR", None]),
    }
)


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    path = tmp_path_factory.mktemp("registry")
    breakeven.train(payments(), **OPTIONS, ignore=list(WINDOWS), optional="card", rules={"rules": RULES}, registry=path)
    return path


class Served(RuleBasedStateMachine):
    """`entries` is the reference: each id's first time, latest values, label and whether it was ever approved."""

    def __init__(self, registry, log):
        super().__init__()
        self.registry, self.log, self.stack = registry, log, ExitStack()
        self.entries, self.keyed, self.keys = {}, [], count()
        self.restart()

    def teardown(self):
        self.stack.close()

    @rule()
    def restart(self):
        self.stack.close()
        self.client = self.stack.enter_context(client_of(self.registry, log=self.log))

    @rule(rows=st.lists(ROWS, min_size=1, max_size=12), keyed=st.booleans())
    def decide(self, rows, keyed):
        """An id that is known makes a retry or a changed resubmission, and an early time a late case."""
        request = {"json": {"rows": [row | {"at": row["at"].isoformat()} for row in rows]}}
        request["headers"] = {"Idempotency-Key": f"key-{next(self.keys)}"} if keyed else {}
        reply = self.client.post("/predict", **request)
        assert reply.status_code == 200, reply.text
        self.keyed += [request] * keyed
        decided = list(zip(rows, reply.json()["predictions"], strict=True))
        for row, prediction in decided:
            others = self.others(row["id"])
            assert [self.served(prediction)] == approximately([{n: window_by_hand(n, row, others) for n in WINDOWS}])
            first = self.entries.get(row["id"], {"at": row["at"], "label": None, "approved": False, "stopped": False})
            self.entries[row["id"]] = first | row | {"at": first["at"]}
            # Until the request is answered, a new case counts as approved, and a known one keeps its outcome.
            self.entries[row["id"]].setdefault("pending", True)
        for row, prediction in decided:
            entry = self.entries[row["id"]]
            entry |= {"pending": False, "approved": entry["approved"] or prediction["label"] == "genuine"}

    @precondition(lambda self: self.keyed)
    @rule(data=st.data())
    def resend_with_the_same_key(self, data):
        assert self.client.post("/predict", **data.draw(st.sampled_from(self.keyed))).status_code in (200, 422)

    @precondition(lambda self: self.entries)
    @rule(data=st.data(), outcome=st.sampled_from([{"label": "fraud"}, {"label": "genuine"}, {"withdrawn": True}]))
    def report(self, data, outcome):
        case = data.draw(st.sampled_from(sorted(self.entries)))
        assert self.client.post("/outcomes", json={"outcomes": [{"id": case, **outcome}]}).status_code == 200
        self.entries[case] |= {"label": outcome.get("label"), "stopped": "withdrawn" in outcome}

    @precondition(lambda self: self.entries)
    @rule(data=st.data())
    def erase(self, data):
        case = data.draw(st.sampled_from(sorted(self.entries)))
        assert breakeven.purge(self.log, id=case, registry=self.registry)["history"] == 1
        del self.entries[case]

    @precondition(lambda self: self.entries)
    @rule(row=ROWS)
    def agree_with_training(self, row):
        row = row | {"id": "probe", "at": START + timedelta(days=45), "amount": 5000.0}
        reply = self.client.post("/predict", json={"rows": [row | {"at": row["at"].isoformat()}]})
        anchor = row | {"id": "anchor", "at": START, "card": "z", "country": "US", "outcome": "fraud"}
        rows = [{name: case.get(name) for name in anchor} for case in (anchor, *self.others("probe"), row)]
        table = read_dataset(pl.DataFrame(rows), Spec.of("train", **QUICK, derive=DERIVE)).frame
        assert self.served(reply.json()["predictions"][0]) == table.select(*WINDOWS).row(-1, named=True)
        first = self.entries.get("probe", {"label": None, "approved": False, "stopped": False, "pending": False})
        self.entries["probe"] = first | row

    def others(self, case):
        def outcome(entry):
            assumed = (entry["approved"] or entry["pending"]) and not entry["stopped"]
            return entry["label"] or ("genuine" if assumed else None)

        return [entry | {"outcome": outcome(entry)} for other, entry in self.entries.items() if other != case]

    def served(self, prediction):
        inputs = self.client.get(f"/decisions/{prediction['decision_id']}").json()["inputs"]
        return {name: inputs[name] for name in WINDOWS}


def test_a_resubmissions_approval_counts_once_its_request_is_answered(registry, tmp_path):
    declined = {
        "id": "a",
        "at": START + timedelta(days=40),
        "card": "x",
        "shop": 100,
        "amount": 5000.0,
        "country": None,
    }
    later = declined | {"id": "b", "at": START + timedelta(days=43)}
    machine = Served(registry, str(tmp_path / "decisions.db"))
    with machine.stack:
        machine.decide([declined], keyed=False)
        machine.decide([declined | {"amount": 20.0}, later], keyed=False)
        machine.decide([later], keyed=False)
        assert machine.entries["a"]["approved"]


@pytest.mark.slow
@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_served_windows_equal_brute_force_and_trainings_own(database, registry, tmp_path, request, monkeypatch):
    # So that a key with a few cases has pages, summaries and a directory.
    monkeypatch.setattr(pages, "PAGE_ENTRIES", 2)
    numbers = count()

    def machine():
        if database == "sqlite":
            return Served(registry, str(tmp_path / f"{next(numbers)}.db"))
        return Served(registry, request.getfixturevalue("postgres").new_database())

    examples = settings.default.max_examples // 10
    run_state_machine_as_test(machine, settings=settings(max_examples=examples, stateful_step_count=30))
