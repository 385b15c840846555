"""Every worker's counts, summed, in Prometheus's text format."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.registry import Collector

from breakeven.api.telemetry.counters import HISTOGRAM, SCORES, SECONDS
from breakeven.api.telemetry.shared_memory import SharedNumbers

GONE_AFTER_SECONDS = 5

router = APIRouter(tags=["service"])

_BY_VERSION = "model", "version"
# In the order of the encoder's note codes.
_WARNINGS = {
    "unseen_categories": "Values that were not in the training data.",
    "out_of_range": "Numbers far outside the training range.",
    "unexpected_missing": "Missing values in a field that every training row had.",
}
_COUNTERS = {
    "requests": ("Replies, by route and status.", ("route", "status")),
    "decisions": ("Rows answered, by label or action.", ("model", "version", "label")),
    "rule_decisions": ("Rows that a rule decided.", ("model", "version", "rule")),
    "explored": ("Rows that exploration approved at random.", _BY_VERSION),
    **{name: (text, ("model", "version", "field")) for name, text in _WARNINGS.items()},
}
_HISTOGRAMS = {
    "request_duration_seconds": ("From a request's headers to the start of its reply.", ("route",), SECONDS),
    "score": ("The positive class's probability; with more than two classes, the highest.", _BY_VERSION, SCORES),
}
_GAUGES = {
    "live_version": ("The version being served; the lowest, while the workers differ.", ("model",)),
    "workers": ("Workers that serve each version, canaries aside.", _BY_VERSION),
    "canary_share": ("The share of requests that a canary is to answer.", _BY_VERSION),
    "release_failures": ("Workers that cannot load the released version.", ("model",)),
}


@router.get("/prometheus", response_class=PlainTextResponse)
async def prometheus(request: Request) -> Response:
    """Requests, latency, decisions, scores, warnings and live versions, over all workers."""
    worker = request.app.state.worker
    worker.publish_releases()
    return Response(generate_latest(_AllWorkersCollector(worker.counters.shared)), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@dataclass
class _AllWorkersCollector(Collector):
    """A Prometheus collector that sums the counters of every worker process."""

    shared: SharedNumbers

    def collect(self) -> Iterator[Metric]:
        sums = _sums(self.shared)
        for families, kind in ((_COUNTERS, CounterMetricFamily), (_GAUGES, GaugeMetricFamily)):
            for name, (text, labels) in families.items():
                family: Any = kind(f"breakeven_{name}", text, labels=labels)
                for values, number in sorted(sums[name].items()):
                    family.add_metric(values, number)
                yield family
        for name, (text, labels, bounds) in _HISTOGRAMS.items():
            family = HistogramMetricFamily(f"breakeven_{name}", text, labels=labels)
            for values, numbers in sums[name].items():
                buckets = zip([*map(str, bounds), "+Inf"], np.cumsum(numbers[:-1]).tolist(), strict=True)
                family.add_metric(values, list(buckets), numbers[-1])
            yield family


def _sums(shared: SharedNumbers) -> dict[str, Any]:
    """Sum every worker's series. The result is keyed by metric, then by the values of its labels."""
    sums: dict[str, Any] = defaultdict(Counter)
    for key, numbers in shared.of_all_workers():
        match key:
            case ["requests", route, status]:
                sums["requests"][route, status] += numbers[:-1].sum()
                sums["request_duration_seconds"][(route,)] += numbers
            case ["decisions", model, version, choices, features]:
                sums["score"][model, version] += numbers[:HISTOGRAM]
                parts = (("decisions", choices), *((name, features) for name in _WARNINGS))
                series = [(name, label) for name, labels in parts for label in labels]
                for (name, label), number in zip(series, numbers[HISTOGRAM:], strict=True):
                    sums[name][model, version, label] += number
            case ["rules", model, version, names]:
                for name, rows in zip(names, numbers, strict=True):
                    sums["rule_decisions"][model, version, name] += rows
            case ["explored", model, version]:
                sums["explored"][model, version] += numbers[0]
            case ["release", model] if time.time() - numbers[0] < GONE_AFTER_SECONDS:
                sums["release_failures"][(model,)] += numbers[2]
                if version := int(numbers[1]):
                    sums["workers"][model, str(version)] += 1
                    sums["live_version"][(model,)] = min(sums["live_version"].get((model,), version), version)
                if canary := int(numbers[3]):
                    sums["canary_share"][model, str(canary)] = numbers[4]
    return sums
