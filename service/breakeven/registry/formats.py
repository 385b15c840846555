"""Earlier formats of the manifest. Each function gives the format after its own, and nothing else knows of them."""

from collections.abc import Callable
from typing import Any

import msgspec

from breakeven.options.reading import ReadOptions
from breakeven.options.spec import Spec


def _from_1(manifest: Any) -> None:
    """The options were scattered through `training`, and those of the search were not kept."""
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
        "missing": sorted(
            {each["stand_in"] for each in manifest["schema"]["features"] if each.get("stand_in") is not None}
        ),
        "calibrate": training.get("imported", {}).get("calibrated", True),
    }
    # They were stored as Python callers passed them, such as a number for a sheet's name.
    training["spec"] = msgspec.to_builtins(Spec(**options, reading=ReadOptions(**training.pop("reading"))))


def _from_2(manifest: Any) -> None:
    """Every field could be null. Features had no typical values, so unseen categories still score as missing ones."""
    manifest["schema"]["required"] = None


UPGRADES: dict[int, Callable[[Any], None]] = {1: _from_1, 2: _from_2}
