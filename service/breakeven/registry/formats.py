"""Upgrade manifests from earlier formats, one format at a time. No other module knows of those formats."""

from collections.abc import Callable
from typing import Any

import msgspec

from breakeven.options.reading import ReadOptions
from breakeven.options.spec import Spec


def _upgrade_1_to_2(manifest: Any) -> None:
    """Gather format 1's scattered options into `training.spec`, in place. Those of the search were not stored."""
    training, policy, analysis = manifest["training"], manifest["policy"], manifest["threshold"]
    policy["reason_codes"] = codes = training.pop("reason_codes", [])
    for audit in manifest["metrics"].get("audit", {}).values():
        policy["favourable"] = audit.get("favourable_choice", 0)
    # An import's shares are of its held-out rows, and say nothing of those that it was fitted on.
    for feature in manifest["schema"]["features"]:
        feature["complete"] = feature.get("missing") == 0 and "imported" not in training
    monotone, costs, two_way = training.pop("monotone", {}), analysis["costs"], analysis["empirical"] is not None
    families = {candidate["family"] for candidate in training["candidates"]} - {"blend"}
    rows = training["training_rows"] + training["test_rows"]
    options = {
        **training.pop("roles"),
        **{name: training.pop(name) for name in ("prevalence", "seed")},
        **analysis["limits"],
        **({f"cost_{name}": cost for name, cost in costs.items()} if two_way else {}),
        "costs": {"actions": costs} if policy["costs"]["actions"] else None,
        "threshold": policy["cutoff"] if policy["method"] == "fixed" else None,
        "positive": manifest["classes"][1:] if len(manifest["classes"]) == 2 else [],
        "ignore": [column["name"] for column in training["columns"] if column["use"] == "ignored"],
        "reason_codes": {"reasons": {c["code"]: {"text": c["text"], "features": c["features"]} for c in codes}}
        if codes
        else None,
        "test_share": min(max(round(training["test_rows"] / rows, 2), 0.01), 0.99),
        "model": [] if {"logistic", "spline", "boosting"} <= families else sorted(families),
        "increasing": [name for name, direction in monotone.items() if direction > 0],
        "decreasing": [name for name, direction in monotone.items() if direction < 0],
        "select": training.pop("criterion", "log-loss"),
        "folds": training.get("folds", 5),
        "missing": sorted({feature.get("stand_in") for feature in manifest["schema"]["features"]} - {None}),
        "calibrate": training.get("imported", {}).get("calibrated", True),
    }
    # They were stored as Python callers passed them, such as a number for a sheet's name.
    training["spec"] = msgspec.to_builtins(Spec(**options, reading=ReadOptions(**training.pop("reading"))))


def _upgrade_2_to_3(manifest: Any) -> None:
    """Make every field optional, as in format 2. With no typical values, unseen categories still score as missing."""
    manifest["schema"]["required"] = None


UPGRADES: dict[int, Callable[[Any], None]] = {1: _upgrade_1_to_2, 2: _upgrade_2_to_3}
