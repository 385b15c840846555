"""Random sequences of all that can happen to cases, checked against books that are kept in a dict.

One server answers every reading, so all but the first use the sums that it has kept.
"""

import shutil
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import count
from types import SimpleNamespace

import polars as pl
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

import breakeven
from breakeven.log import cases as log_cases
from breakeven.log.storage import changes, entries, scans
from breakeven.monitoring.live import stretches
from support.samples import loans
from support.traffic import client_of, predictions

# By version: a default's share of the amount, and a review's price. The fourth version is another fitted model.
PRICES = {1: (0.5, 60), 2: (0.7, 40), 3: (0.7, 40), 4: (0.6, 50)}
EXPLORING, SHARE = 3, 0.5
FITTED = {1: "first", 2: "first", 3: "first", 4: "second"}
ACTIONS = ("approve", "review", "decline")
NOW = datetime.now(UTC)
DELAY = 30
APPLICANTS = loans(30, seed=10).drop("status").to_dicts()


def cost_of(decision, action, label):
    (loss, review), amount = PRICES[decision["version"]], decision["amount"]
    bad = {"approve": loss * amount, "review": review + 0.1 * amount, "decline": 0}
    return bad[action] if label == "bad" else {"approve": 0, "review": review, "decline": 0.2 * amount}[action]


def settle(case):
    """The reference: a case's action, its outcome, and the decisions that stand for it in facts and in estimates."""
    live = [decision for decision in case["decisions"] if decision["live"]]
    last = live[-1]
    overridden = [d for d in live if d["taken"] and "review" not in (d["answer"], last["answer"])]
    approvals = [d for d in live if d["answer"] == "approve"]
    passed_review = [d for d in live if (d["answer"], d["taken"]) == ("review", "approve")]
    fact = (overridden or approvals or passed_review or live)[-1]
    action = fact["taken"] if overridden else fact["answer"]
    approved = action == "approve" or fact in passed_review
    assumed = approved and case["mature"] and not case["label"] and not case["withdrawn"]
    return {
        "action": action,
        "assumed": assumed,
        "outcome": None if case["withdrawn"] else "good" if assumed else case["label"],
        "fact": fact,
        "counted": next((d for d in live if d["version"] == EXPLORING and d["chosen"] == "decline"), last),
        "open": last["answer"] == "review"
        and not (case["label"] or case["withdrawn"] or any(d["taken"] for d in case["decisions"])),
    }


def books_of(cases, versions, fitted):
    """The reference: `actual` by action, the approved cases' probabilities and outcomes, and the estimate's terms."""
    actual = {action: dict.fromkeys(("cases", "with_outcome", "assumed", "positives", "cost"), 0) for action in ACTIONS}
    approved, weighted = [], []
    for case in cases:
        settled = settle(case)
        fact, counted, action, outcome = (settled[key] for key in ("fact", "counted", "action", "outcome"))
        if fact["version"] in versions:
            cost = cost_of(fact, action, outcome) if outcome else 0
            for name, value in zip(
                actual[action], (1, bool(outcome), settled["assumed"], outcome == "bad", cost), strict=True
            ):
                actual[action][name] += value
            if case["mature"] and outcome and fact["chosen"] == action == "approve":
                approved.append((fact["probability"], outcome == "bad"))
        if counted["version"] in versions and FITTED[counted["version"]] == fitted:
            is_sampled = counted["version"] == EXPLORING and counted["chosen"] == "decline"
            weight = (counted["answer"] == "approve") / SHARE if is_sampled else 1
            counts = case["mature"] and outcome and weight
            weighted.append(weight * cost_of(counted, counted["chosen"], outcome) if counts else None)
    return actual, approved, weighted


class Operation(RuleBasedStateMachine):
    def __init__(self, registry, location, monkeypatch):
        super().__init__()
        self.days_passed = self.seconds_behind = 0
        monkeypatch.setattr(log_cases, "time", SimpleNamespace(time=lambda: time.time() + 86_400 * self.days_passed))
        monkeypatch.setattr(entries, "time", SimpleNamespace(time=lambda: time.time() - self.seconds_behind))
        self.registry, self.location, self.cases, self.ids = registry, location, {}, count()
        self.client = client_of(registry, log=location).__enter__()

    def teardown(self):
        try:
            self.check(None)
        finally:
            self.client.__exit__(None, None, None)

    def send(self, rows, version=None):
        reply = self.client.post("/predict", json={"rows": rows}, params={"version": version} if version else {}).json()
        for row, answer in zip(rows, reply["predictions"], strict=True):
            decision = {"version": reply["version"], "amount": row["amount"], "taken": None, "answer": answer["action"]}
            decision |= {key: answer[key] for key in ("decision_id", "probability")}
            decision |= {"chosen": "decline" if answer.get("explored") else answer["action"]}
            self.cases[row["id"]]["decisions"].append(decision | {"live": reply["version"] in self.serving()})
            self.cases[row["id"]]["row"] = row

    def serving(self):
        return [served.model.version for served in self.client.app.worker.models.find(None).versions]

    def pick(self, number):
        return self.cases[list(self.cases)[number % len(self.cases)]]

    def report(self, case, which, **outcome):
        """By the case's id, or by that of one of its decisions."""
        decision = which is not None and case["decisions"][which % len(case["decisions"])]
        key = {"decision_id": decision["decision_id"]} if decision else {"id": case["row"]["id"]}
        self.client.post("/outcomes", json={"outcomes": [key | outcome]}).raise_for_status()

    @initialize(version=st.sampled_from([1, 3]))
    def start(self, version):
        self.release(version, 1)
        self.decide([(applicant, applicant % 3 > 0) for applicant in range(6)], 0)
        self.check(None)

    @rule(
        arrivals=st.lists(st.tuples(st.integers(0, 29), st.booleans()), min_size=1, max_size=4),
        seconds_behind=st.sampled_from([0, 0, 3600]),
    )
    def decide(self, arrivals, seconds_behind):
        """A server whose clock is behind logs its decisions among those that were already read."""
        rows = []
        for applicant, mature in arrivals:
            key, age = f"case-{next(self.ids)}", applicant + (40.5 if mature else 0.5)
            self.cases[key] = {"decisions": [], "age": age, "label": None, "withdrawn": False}
            rows.append(APPLICANTS[applicant] | {"id": key, "at": (NOW - timedelta(days=age)).isoformat()})
        self.seconds_behind = seconds_behind
        self.send(rows)
        self.seconds_behind = 0

    @rule(days=st.sampled_from([1, 10, 26]))
    def let_time_pass(self, days):
        self.days_passed += days

    @precondition(lambda self: self.cases)
    @rule(case=st.integers(0, 7), applicant=st.none() | st.integers(0, 29), version=st.sampled_from([None, None, 2, 4]))
    def retry_or_resubmit(self, case, applicant, version):
        self.send([self.pick(case)["row"] | ({} if applicant is None else APPLICANTS[applicant])], version)

    @precondition(lambda self: self.cases)
    @rule(case=st.integers(0, 7), which=st.none() | st.integers(0, 3), label=st.sampled_from(["bad", "good"]))
    def label_or_correct(self, case, which, label):
        self.report(self.pick(case), which, label=label)
        self.pick(case).update(label=label, withdrawn=False)

    @precondition(lambda self: self.cases)
    @rule(case=st.integers(0, 7), taken=st.sampled_from(ACTIONS))
    def review_or_override(self, case, taken):
        self.report(self.pick(case), None, taken=taken)
        for decision in self.pick(case)["decisions"]:
            decision["taken"] = None if taken == decision["answer"] else taken

    @precondition(lambda self: self.cases)
    @rule(case=st.integers(0, 7), which=st.none() | st.integers(0, 3), withdrawn=st.booleans())
    def withdraw(self, case, which, withdrawn):
        self.report(self.pick(case), which, withdrawn=withdrawn)
        self.pick(case)["withdrawn"] = withdrawn

    @precondition(lambda self: len(self.cases) > 5)
    @rule(case=st.integers(0, 7))
    def erase(self, case):
        erased = self.cases.pop(self.pick(case)["row"]["id"])
        assert breakeven.purge(self.location, id=erased["row"]["id"]) == {"deleted": len(erased["decisions"])}

    @rule(version=st.sampled_from([None, *PRICES]), share=st.sampled_from([1, 0.5]))
    def release(self, version, share):
        """A change of policy, a refit, a canary of either, or with no version a rollback."""
        models = self.client.app.worker.models
        with suppress(breakeven.InputError):
            models.registry.promote("loans", version, share=share) if version else models.registry.rollback("loans")
        models.release("loans", *models.registry.released("loans"))

    def check(self, version):
        for case in self.cases.values():
            case["mature"] = case["age"] + self.days_passed >= DELAY
        figures = self.client.get(
            "/metrics/live", params={"by": "month"} | ({"version": version} if version else {})
        ).json()
        actual, approved, weighted = books_of(
            self.cases.values(), [version] if version else PRICES, FITTED[figures["version"]]
        )
        for action, totals in actual.items():
            assert {name: figures["actual"]["by_action"][action][name] for name in totals} == pytest.approx(totals)
        assert sum(period["actual"]["cost"] for period in figures["periods"]) == pytest.approx(
            figures["actual"]["cost"]
        )
        assert figures["approved"]["rows"] == len(approved)
        if approved:
            rates = figures["approved"]["predicted_rate"], figures["approved"]["observed_rate"]
            assert rates == pytest.approx(pl.DataFrame(approved, orient="row").mean().row(0))
        counted = [cost for cost in weighted if cost is not None]
        assert (figures["decisions"], figures["rows"]) == (len(weighted), len(counted))
        assert figures["cost"]["total"] == (pytest.approx(sum(counted)) if counted else None)
        reviews = self.client.get("/decisions?action=review&open=true").json()["decisions"]
        assert sorted(found["id"] for found in reviews) == sorted(
            key for key, case in self.cases.items() if settle(case)["open"]
        )

    @rule(version=st.sampled_from([*PRICES]))
    def read_a_version(self, version):
        self.check(version)

    @rule()
    def read(self):
        self.check(None)


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    def costs(version):
        loss, review = PRICES[version]
        actions = {
            "approve": (0, f"{loss} * amount"),
            "review": (review, f"{review} + 0.1 * amount"),
            "decline": ("0.2 * amount", 0),
        }
        return {"actions": {action: {"good": good, "bad": bad} for action, (good, bad) in actions.items()}}

    def train(version):
        table = loans(seed=version).with_columns(at=pl.Series([NOW - timedelta(days=800 - day) for day in range(600)]))
        options = {"time": "at", "label_delay": f"{DELAY}d", "assume": "good", "model": "logistic", "folds": 2}
        breakeven.train(
            table, target="status", positive="bad", costs=costs(version), **options, name="loans", registry=folder
        )

    folder = tmp_path_factory.mktemp("versions")
    train(1)
    breakeven.policy(registry=folder, costs=costs(2))
    breakeven.policy(registry=folder, costs=costs(3), explore=SHARE)
    train(4)
    with client_of(folder) as client:
        assert {answer["action"] for answer in predictions(client, APPLICANTS[:6])} == set(ACTIONS)
    return folder


def test_the_live_figures_match_books_kept_by_hand(versions, location, request, tmp_path, monkeypatch):
    # Short pages, so that a case's decisions are sometimes in one page and sometimes in several.
    monkeypatch.setattr(scans, "PAGE_ROWS", 5)
    monkeypatch.setattr(stretches, "STRETCH_CASES", 3)
    # Few remembered keys, so that a late decision is sometimes found among them and sometimes by the counts.
    monkeypatch.setattr(changes, "REMEMBERED_KEYS", 8)
    monkeypatch.setattr(changes, "SEARCHED_AT_ONCE", 6)
    runs = count()

    def start():
        folder = shutil.copytree(versions, tmp_path / f"run-{next(runs)}")
        is_file = location.endswith(".db")
        log = str(folder / "log.db") if is_file else request.getfixturevalue("postgres").new_database()
        return Operation(folder, log, monkeypatch)

    sequences = settings.default.max_examples // 12
    run_state_machine_as_test(start, settings=settings(max_examples=sequences, stateful_step_count=40))
