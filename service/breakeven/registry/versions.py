"""A Model to and from the files of a version. Loading runs no stored code."""

from collections.abc import Mapping
from dataclasses import replace
from io import BytesIO
from typing import Any

import msgspec
import numpy as np

from breakeven.decisions.policy import Policy
from breakeven.decisions.scores import Scores
from breakeven.features.schema import Schema
from breakeven.model.model import Model
from breakeven.registry.catalog import DEFAULT_REGISTRY, Registry
from breakeven.registry.store import Location
from breakeven.scoring.calibration import Calibration
from breakeven.scoring.scorers import from_arrays, to_arrays

ESTIMATOR = "estimator.joblib"


def load(name: str | None = None, *, registry: Location = DEFAULT_REGISTRY, version: int | None = None) -> Model:
    """A stored model: the live version unless one is named, of the only model unless one is named."""
    catalog = Registry(registry)
    return read_model(catalog, catalog.resolve(name), version)


def read_model(registry: Registry, name: str, version: int | None = None) -> Model:
    manifest = registry.manifest(name, version)

    def arrays(file: str) -> dict[str, Any]:
        with np.load(BytesIO(registry.file(manifest, file)), allow_pickle=False) as stored:
            return dict(stored)

    return Model(
        name=name,
        version=manifest["version"],
        checksum=manifest["checksum"],
        created=manifest["created"],
        classes=tuple(manifest["classes"]),
        schema=msgspec.convert(manifest["schema"], Schema),
        scorer=from_arrays(arrays("scorer.npz")),
        calibration=msgspec.convert(manifest["calibration"], Calibration),
        policy=msgspec.convert(manifest["policy"], Policy),
        out_of_fold=_scores_from(arrays("out_of_fold.npz")),
        test=_scores_from(arrays("test.npz")),
        training=manifest["training"],
    )


def publish(model: Model, registry: Registry, *, estimator: bytes | None = None, promote: bool = False) -> Model:
    """Store the model as a new version, and return it with its number."""
    manifest = {
        "classes": model.classes,
        "policy": model.policy,
        "calibration": model.calibration,
        "threshold": _unnamed(model.threshold()),
        "metrics": _unnamed(model.metrics()),
        "training": dict(model.training),
        "schema": model.schema,
    }
    files = {
        "scorer.npz": _packed(to_arrays(model.scorer)),
        "out_of_fold.npz": _packed(_scores_to(model.out_of_fold)),
        "test.npz": _packed(_scores_to(model.test)),
    }
    if estimator is not None:
        files[ESTIMATOR] = estimator
    version = registry.add(model.name, msgspec.json.decode(msgspec.json.encode(manifest)), files)
    if promote:
        registry.promote(model.name, version, "promoted when published")
    stored = registry.manifest(model.name, version)
    return replace(model, version=version, checksum=stored["checksum"], created=stored["created"])


def _unnamed(answer: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in answer.items() if key not in ("model", "version")}


def _packed(arrays: Mapping[str, Any]) -> bytes:
    packed = BytesIO()
    np.savez(packed, allow_pickle=False, **arrays)
    return packed.getvalue()


def _scores_to(scores: Scores) -> dict[str, Any]:
    names = ("probabilities", "classes", "weights", "positions", "groups", "fixed_shares")
    arrays = {name: getattr(scores, name) for name in names if getattr(scores, name) is not None}
    # Users' column names can be any text, so they are stored as values and never as an archive's keys.
    for part, columns in (("columns", scores.columns), ("audits", scores.audits)):
        arrays[f"{part}.names"] = np.array(list(columns), dtype=np.str_)
        arrays |= {f"{part}.{at}": column for at, column in enumerate(columns.values())}
    return arrays


def _scores_from(arrays: Mapping[str, Any]) -> Scores:
    columns, audits = (
        {name: arrays[f"{part}.{at}"] for at, name in enumerate(arrays[f"{part}.names"].tolist())}
        for part in ("columns", "audits")
    )
    return Scores(
        arrays["probabilities"],
        arrays["classes"],
        arrays["weights"],
        arrays.get("positions"),
        arrays.get("groups"),
        columns,
        audits,
        bool(arrays["fixed_shares"]),
    )
