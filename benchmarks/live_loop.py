"""The live loop on simulated cases whose truth is known.

A payments team has retries, late chargebacks only, and a shift midway. Another also reviews. A lender never explores.
"""

import argparse
import shutil
import tempfile
import time
import warnings
from collections import defaultdict
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl
from starlette.testclient import TestClient

import breakeven
from breakeven.api.app import Service
from breakeven.api.settings import Settings
from breakeven.log.cases import CaseLog
from breakeven.log.export import export
from breakeven.log.periods import read_period
from breakeven.log.storage.decision_log import DecisionLog
from breakeven.registry.catalog import Registry
from harness.results import markdown

DAY = 86_400
PAYMENTS, DAYS, DELAY, EXPLORE = 24_000, 390, 30, 0.1
NOW = time.time()
SHIFT = NOW - (DAYS + DELAY) / 2 * DAY
BEFORE_THE_SHIFT = datetime.fromtimestamp(SHIFT, UTC).isoformat()
# As the released manual has it typed: no word of weights or of time.
TRAIN = {"target": "fraud", "positive": 1, "cost_fp": "2 + 0.1 * amount", "cost_fn": "amount", "name": "cards"}
QUICK = {"model": "logistic", "folds": 2, "id": "id"}
ACTIONS = {
    "approve": {0: 0, 1: "amount"},
    "review": {0: 3, 1: "3 + 0.05 * amount"},
    "decline": {0: "2 + 0.1 * amount", 1: 0},
}
BOOKED, WORSENING = 10_000, 1.5
FIGURES = ("Cost per case", "Recall", "Savings")


def payments(random, times, prefix="p"):
    """With each one's true chance of fraud. At the shift, fraud moves from one signal to another."""
    rows = len(times)
    velocity, distance, device = random.normal(size=(3, rows)).round(3)
    online = random.random(rows) < 0.4
    signal = np.where(times < SHIFT, 1.3 * velocity, 0.3 * velocity + 1.3 * device)
    chances = 1 / (1 + np.exp(3.8 - signal - 0.8 * distance - 0.7 * online))
    columns = {"velocity": velocity, "distance": distance, "device": device, "channel": np.where(online, "web", "shop")}
    frame = pl.DataFrame(columns).with_columns(
        id=pl.format(prefix + "{}", pl.int_range(rows)),
        at=pl.Series(times * 1000).cast(pl.Int64).cast(pl.Datetime("ms")),
        amount=random.lognormal(4, 0.8, rows).round(2),
        fraud=(random.random(rows) < chances).astype(np.int64),
    )
    return frame, chances


class Truth:
    """What a version really costs, from the true chances of many payments before the shift, and as many after."""

    def __init__(self):
        random = np.random.default_rng(0)
        self._eras = [payments(random, np.full(300_000, moment)) for moment in (SHIFT - 1, SHIFT)]

    def sums(self, model, era):
        """By case: the cost, frauds caught, frauds, and the cost of passing all and of declining all."""
        frame, chances = self._eras[era]
        amount = frame["amount"].to_numpy()
        passed, declined = chances * amount, (1 - chances) * (2 + 0.1 * amount)
        flagged = declined < passed if model is None else model.score(frame.drop("id"))["label"].to_numpy() == 1
        return np.mean([np.where(flagged, declined, passed), chances * flagged, chances, passed, declined], axis=1)

    def action_figures(self, model):
        """With three actions, before the shift: the cost per case, the share reviewed, and the savings."""
        frame, chances = self._eras[0]
        amount, actions = frame["amount"].to_numpy(), model.score(frame.drop("id"))["action"].to_numpy()
        costs = [chances * amount, 3 + 0.05 * chances * amount, (1 - chances) * (2 + 0.1 * amount)]
        paid = np.select([actions == action for action in ACTIONS], costs).mean()
        return np.array([paid, (actions == "review").mean(), 1 - paid / min(cost.mean() for cost in costs)])

    def cost(self, model, era):
        return self.sums(model, era)[0]


def true_figures(by_era, times):
    cost, caught, frauds, *blankets = np.average(
        by_era, axis=0, weights=[(times < SHIFT).sum(), (times >= SHIFT).sum()]
    )
    return np.array([cost, caught / frauds, 1 - cost / min(blankets)])


def client_of(registry, log):
    return TestClient(Service(Settings(registry=str(registry), log=str(log))), base_url="http://localhost")


def decide(client, rows):
    """Each row's label or action."""
    columns = rows.drop("fraud").with_columns(pl.col("at").dt.to_string("iso:strict")).to_dict(as_series=False)
    reply = client.post("/predict", json={"columns": columns}).raise_for_status().json()
    return np.array([each.get("action", each.get("label")) for each in reply["predictions"]])


def record(client, rows):
    client.post("/outcomes", json={"outcomes": rows.select("id", label="fraud").to_dicts()}).raise_for_status()


def play(registry, log, frame, random):
    """A tenth are sent twice, and a third of those not approved again. Of the approved, only frauds are reported."""
    with client_of(registry, log) as client:
        answers = decide(client, frame)
        passed = np.array([answer in (0, "approve") for answer in answers.tolist()])
        decide(client, frame.filter(random.random(len(frame)) < 0.1))
        decide(client, frame.filter(~passed & (random.random(len(frame)) < 1 / 3)))
        reported = frame["at"].dt.epoch("s").to_numpy() + random.uniform(0, DELAY * DAY, len(frame)) < NOW
        record(client, frame.filter(passed & reported, fraud=1))
        record(client, frame.filter(answers.astype(str) == "review"))
        return client.get("/metrics/live?by=month").raise_for_status().json()


def measured(figures, truth, rate="recall"):
    """For each figure, its error and whether its interval holds the truth."""
    cost = figures["cost"]
    values = np.array([cost["per_row"], figures["rates"][rate], cost["savings"]], float)
    spreads = np.array([cost["per_row_interval"], figures["rate_intervals"][rate], cost["savings_interval"]])
    return values, truth, (spreads[:, 0] <= truth) & (truth <= spreads[:, 1])


def applicants(random, rows, prefix):
    """Loans of the last years. A cutoff of 0.1 books them at about 3% bad."""
    frame = payments(random, NOW - random.uniform(400, 1000, rows) * DAY, prefix)[0].drop("device", "channel")
    chances = 1 / (1 + np.exp(3.55 - frame["velocity"] - 0.6 * frame["distance"])).to_numpy()
    return frame.with_columns(fraud=(random.random(rows) < chances).astype(np.int64))


def lend(folder, random):
    """A book that defaults as predicted, and one that does worse: its rates, its interval's luck and its findings."""
    options = TRAIN | QUICK | {"cost_fp": 1, "cost_fn": 9, "time": "at", "label_delay": "365d"}
    history = applicants(random, 20_000, "h").with_columns(pl.col("at") - pl.duration(days=1000))
    model = breakeven.train(history, **options, registry=folder / "lender")
    for name, worsening in (("A healthy book", 1), ("A failing book", WORSENING)):
        scored = model.score(frame := applicants(random, 2 * BOOKED, "p"))
        chances, booked = worsening * scored["probability"].to_numpy(), scored["label"].to_numpy() == 0
        frame = frame.with_columns(fraud=(random.random(len(frame)) < chances).astype(np.int64))
        kept = booked.cumsum() <= BOOKED
        with client_of(folder / "lender", folder / f"{worsening}.db") as client:
            decide(client, frame.filter(kept))
            record(client, frame.filter(kept & booked))
            live = client.get("/metrics/live").raise_for_status().json()
        truth, approved = chances[kept & booked].mean(), live["approved"]
        low, high = approved["observed_rate_interval"]
        codes = [finding["code"] for finding in live["findings"]]
        yield name, (approved["predicted_rate"], truth, low <= truth <= high, "miscalibrated" in codes, bool(codes))


def old_route(registry, log, file):
    """Export, train and compare, on the months before the shift: there the new version is usually a little dearer."""
    with closing(DecisionLog(log)) as decisions:
        cases = CaseLog(decisions, Registry(registry), breakeven.load(registry=registry))
        export(cases, read_period(None, BEFORE_THE_SHIFT), str(file))
    model = breakeven.train(file, **TRAIN, **QUICK, registry=registry)
    return model, breakeven.compare(file, registry=registry)


def run(seed, folder, truth):
    """Lists of results, by kind and name."""
    found = defaultdict(list)
    random = np.random.default_rng(seed + 1)
    history = payments(random, np.sort(NOW - (DAYS + random.uniform(0, 365, 12_000)) * DAY), "h")[0]
    times = np.sort(NOW - random.uniform(0, DAYS * DAY, PAYMENTS))
    traffic, mature = payments(random, times)[0], times[times < NOW - DELAY * DAY]
    months = pl.Series(mature // DAY).cast(pl.Int32).cast(pl.Date).dt.truncate("1mo").cast(pl.String).to_numpy()
    options = {"time": "at", "label_delay": f"{DELAY}d", "assume": 0}
    first = breakeven.train(history, **TRAIN, **QUICK, **options, registry=folder / "plain")
    shutil.copytree(folder / "plain", registry := folder / "exploring")
    breakeven.policy(registry=registry, explore=EXPLORE, promote=True)
    by_era = [truth.sums(first, era) for era in (0, 1)]

    def judge(route, model, comparison, era):
        dearer = "candidate" if truth.cost(model, era) > by_era[era][0] else "baseline"
        found["routes", route].append((dearer == "candidate", comparison["cheaper"], comparison["cheaper"] == dearer))

    live = play(registry, log := str(folder / "exploring.db"), traffic, random)
    found["figures", "With exploration, the whole log"].append(measured(live, true_figures(by_era, mature)))
    for period in (period for period in live["periods"] if period["rows"] > 1000):
        own = true_figures(by_era, mature[months == period["start"]])
        found["figures", "With exploration, each month"].append(measured(period, own))
    found["listed", "With exploration"].append(bool(live["biased"]))
    result = breakeven.retrain(log=log, registry=registry)
    judge("`retrain`, after the shift", result.model, result.comparison, 1)
    # The shift's loss is what the first version costs over the best that could be done, less what it did before.
    lost = by_era[1][0] - truth.cost(None, 1) - (by_era[0][0] - truth.cost(None, 0))
    found["won", ""].append((by_era[1][0] - truth.cost(result.model, 1)) / lost)
    result = breakeven.retrain(log=log, until=BEFORE_THE_SHIFT, registry=registry)
    judge("`retrain`, with no shift", result.model, result.comparison, 0)
    judge("`export`, `train`, `compare`", *old_route(registry, log, folder / "exploring.csv"), 0)

    registry, log = folder / "plain", str(folder / "plain.db")
    live = play(registry, log, traffic.filter(times < SHIFT), random)
    found["figures", "Without exploration"].append(measured(live, true_figures(by_era, times[times < SHIFT])))
    found["listed", "Without"].append({"cost", "rates.recall"} <= set(live["biased"]))
    model, comparison = old_route(registry, log, folder / "plain.csv")
    judge("The same without exploration", model, comparison, 0)
    judge("`compare --log` of that version", model, breakeven.compare(log=log, registry=registry), 0)

    registry, reviewing = (
        folder / "reviewing",
        TRAIN | {"cost_fp": None, "cost_fn": None, "costs": {"actions": ACTIONS}},
    )
    model = breakeven.train(history, **reviewing, **QUICK, **options, explore=EXPLORE, registry=registry)
    live = play(registry, folder / "reviewing.db", traffic.filter(times < SHIFT), random)
    found["figures", "Three actions, with the share reviewed for recall"].append(
        measured(live, truth.action_figures(model), "review_rate")
    )
    found["listed", "With three actions"].append(bool(live["biased"]))
    for name, results in lend(folder, random):
        found["books", name].append(results)
    return found


def standard_error(samples):
    return samples.std() / len(samples) ** 0.5


def report(runs):
    found = defaultdict(lambda: defaultdict(list))
    for results in runs:
        for (kind, name), own in results.items():
            found[kind][name] += own
    rows = []
    for name, results in found["figures"].items():
        values, truths, covered = np.array(results).transpose(1, 0, 2)
        # The cost's error is a share of the true cost. The other two are shares already, so theirs are in points.
        errors = 100 * (values - truths) / [truths[:, 0].mean(), 1, 1]
        cells = [
            f"{error.mean():+.1f} ± {standard_error(error):.1f}{unit}; {held.mean():.0%} ± {standard_error(held):.0%}"
            for error, held, unit in zip(errors.T, covered.T, ("%", " points", " points"), strict=True)
        ]
        rows.append([name, str(len(results)), *cells])
    print(markdown(["Bias; coverage, with standard errors", "Samples", *FIGURES], rows), end="\n\n")
    for name, listed in found["listed"].items():
        print(f"{name}, they are listed as biased in {sum(listed)} of {len(listed)} runs.")
    rows = []
    for name, results in found["books"].items():
        predicted, truth, *counts = np.array(results, float).T
        rows.append(
            [name, f"{predicted.mean():.2%}", f"{truth.mean():.2%}", *(f"{c.sum():.0f} of {len(c)}" for c in counts)]
        )
    headers = [
        f"{BOOKED:,} booked loans",
        "Predicted",
        "True",
        "The interval holds it",
        "`miscalibrated`",
        "Any finding",
    ]
    print("", markdown(headers, rows), "", sep="\n")
    won = np.array(found["won"][""])
    print(
        f"`retrain` wins back {won.mean():.0%} of the loss: at least 85% in {(won >= 0.85).sum()} of {len(won)} runs,"
    )
    print(f"and {won.min():.0%} in the worst.\n")
    rows = []
    for route, results in found["routes"].items():
        dearer, named, wrong = (sum(map(bool, column)) for column in zip(*results, strict=True))
        rows.append([route, *(f"{count} of {len(results)}" for count in (dearer, named, wrong))])
    print(markdown(["Route", "The new version is dearer", "A winner is named", "The dearer is named"], rows))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=60, help="how many years to simulate; Ctrl-C reports those so far")
    # Among so many payments, some are far larger than any in training.
    warnings.simplefilter("ignore", breakeven.InputWarning)
    runs, truth = parser.parse_args().runs, Truth()
    found = []
    with suppress(KeyboardInterrupt):
        for seed in range(runs):
            with tempfile.TemporaryDirectory() as folder:
                found.append(run(seed, Path(folder), truth))
    report(found)
    print(f"\n{len(found)} runs took {time.process_time():.0f} s of CPU time.")


if __name__ == "__main__":
    main()
