"""Save, load and release a model's versions. Loading runs no stored code."""

from collections.abc import Callable, Collection
from dataclasses import replace
from io import BytesIO
from typing import Any

import numpy as np

from breakeven.errors import BreakevenError, DamagedError, InputError, NotFoundError, option
from breakeven.evaluation.thresholds import analyse_policy
from breakeven.model.fingerprints import Fingerprints
from breakeven.model.model import Evidence, Model, Stored
from breakeven.model.predictor import Predictor
from breakeven.policies.policy import Policy
from breakeven.registry.catalog import DEFAULT_REGISTRY, Registry, check_name
from breakeven.registry.changes import Change, changes, refuse_harm
from breakeven.registry.history import Canary
from breakeven.registry.manifest import Contents, convert_strictly
from breakeven.registry.store import Location
from breakeven.scoring.calibration import Calibration
from breakeven.scoring.scorers import Arrays, from_arrays, to_arrays
from breakeven.stats.scores import Scores

ESTIMATOR, _FINGERPRINTS, _DECLINED = "estimator.joblib", "fingerprints.npz", "declined.npz"
_SCORE_FIELDS = ("probabilities", "classes", "weights", "positions", "groups", "fixed_shares", "periods")
_NOT_COMPARED = "nothing was compared"


def load(name: str | None = None, *, registry: Location = DEFAULT_REGISTRY, version: int | None = None) -> Model:
    """Load a model from the registry. `version` defaults to the live one, and `name` to the registry's only model."""
    catalog = Registry(registry)
    return read_model(catalog, catalog.resolve(name), version)


def read_model(registry: Registry, name: str, version: int | None = None) -> Model:
    manifest = registry.manifest(name, version)

    def arrays(file: str) -> Arrays:
        with np.load(BytesIO(registry.file(manifest, file)), allow_pickle=False) as stored:
            return dict(stored)

    source = f"{name} version {manifest.version}"
    calibration = convert_strictly(manifest.calibration, Calibration, source)
    return Model(
        name=name,
        predictor=Predictor(manifest.classes, manifest.schema, from_arrays(arrays("scorer.npz")), calibration),
        policy=convert_strictly(manifest.policy, Policy, source),
        evidence=Evidence(*(_rebuild_scores(arrays(f"{part}.npz")) for part in Evidence._fields)),
        provenance=manifest.training,
        declined=_rebuild_scores(arrays(_DECLINED)) if _DECLINED in manifest.files else None,
        fingerprints=Fingerprints(**arrays(_FINGERPRINTS)) if _FINGERPRINTS in manifest.files else None,
        stored=Stored(manifest.version, manifest.checksum, manifest.created),
    )


def release(
    registry: Registry, model: Model, reason: str, *, share: float = 1, force: bool = False, asked: Collection[str] = ()
) -> list[Change]:
    """Promote a stored model and return the changes. Every promotion comes here, to be checked for harmful ones."""
    differences: list[Change] = []

    def guard(live: int) -> list[str]:
        differences[:] = _changes_from(registry, live, model, registry.released(model.name)[1])
        if not force:
            refuse_harm(differences, model, live, share, asked)
        return [str(change) for change in differences if change.harm]

    assert model.version is not None
    registry.promote(model.name, model.version, reason, share=share, guard=guard)
    return differences


def latest_changes(registry: Registry, name: str) -> list[Change]:
    """List what the latest promotion or rollback changed. A canary's rollback is compared with the canary."""
    try:
        if len(history := registry.history(name)) < 2:
            return []
        before, after = history[-2:]
        replaced = before.canary.version if before.canary and after.action == "rollback" else before.version
        return _changes_from(registry, replaced, read_model(registry, name, after.version), before.canary)
    except BreakevenError as error:
        # The release succeeded and must not seem to have failed, since a repeated rollback goes one further back.
        return [Change(_NOT_COMPARED, error.message)]


def _changes_from(registry: Registry, old: int, new: Model, canary: Canary | None) -> list[Change]:
    """List the changes from version `old` to `new`. Releasing any version but the canary's also ends the canary."""
    try:
        diff = changes(read_model(registry, new.name, old), new)
    except (DamagedError, NotFoundError) as error:
        # A damaged version must not block the release that replaces it.
        diff = [Change(_NOT_COMPARED, error.message)]
    if canary and canary.version != new.version:
        share = f"{100 * canary.share:g}%"
        diff.append(Change("canary", f"it ends, and version {canary.version} loses its {share} of the requests"))
    return diff


def check_force(*, promote: bool, force: bool) -> None:
    """Raise if `force` is given with no release for it to force."""
    if force and not promote:
        raise InputError(f"{option('force')} is for a release; give {option('promote')} too, or leave it out")


class Destination:
    """The name and registry to publish a model to, checked before a job starts. With no registry, it is only named."""

    def __init__(self, name: str | None, registry: Location | None, promote: bool = False, force: bool = False) -> None:
        check_force(promote=promote, force=force)
        self._name, self._promote, self._force = name if name is None else check_name(name), promote, force
        self._registry = None if registry is None else Registry(registry)

    def publish(self, model: Model, estimator: Callable[[], bytes] | None = None, asked: Collection[str] = ()) -> Model:
        """Store the model as a new version, and return it with its number. `asked` is as for `refuse_harm`."""
        model = replace(model, name=self._name or model.name)
        if self._registry is None:
            return model
        contents = Contents(
            classes=model.classes,
            policy=model.policy,
            calibration=model.predictor.calibration,
            threshold=analyse_policy(model.applicants, model.policy, model.classes),
            metrics=model.evaluation,
            training=model.provenance,
            schema=model.schema,
        )
        files = {"scorer.npz": _as_npz(to_arrays(model.predictor.scorer))}
        files |= {f"{part}.npz": _as_npz(_flatten_scores(scores)) for part, scores in model.evidence._asdict().items()}
        if model.declined is not None:
            files[_DECLINED] = _as_npz(_flatten_scores(model.declined))
        if model.fingerprints is not None:
            files[_FINGERPRINTS] = _as_npz(model.fingerprints._asdict())
        manifest = self._registry.add(model.name, contents, files | ({ESTIMATOR: estimator()} if estimator else {}))
        model = replace(model, stored=Stored(manifest.version, manifest.checksum, manifest.created))
        if self._promote:
            release(self._registry, model, "promoted when published", force=self._force, asked=asked)
        return model


def _as_npz(arrays: Arrays) -> bytes:
    packed = BytesIO()
    np.savez(packed, allow_pickle=False, **arrays)
    return packed.getvalue()


def _flatten_scores(scores: Scores) -> Arrays:
    """Convert `Scores` to named arrays for an npz file."""
    arrays = {name: getattr(scores, name) for name in _SCORE_FIELDS if getattr(scores, name) is not None}
    # Users' column names can be any text, so they are stored as values and never as an archive's keys.
    for part, columns in (("columns", scores.columns), ("audits", scores.audits)):
        arrays[f"{part}.names"] = np.array(list(columns), dtype=np.str_)
        arrays |= {f"{part}.{index}": column for index, column in enumerate(columns.values())}
    return arrays


def _rebuild_scores(arrays: Arrays) -> Scores:
    columns, audits = (
        {name: arrays[f"{part}.{index}"] for index, name in enumerate(arrays[f"{part}.names"].tolist())}
        for part in ("columns", "audits")
    )
    fields: dict[str, Any] = {name: arrays.get(name) for name in _SCORE_FIELDS}
    fields["fixed_shares"] = bool(arrays["fixed_shares"])
    return Scores(**fields, columns=columns, audits=audits)
