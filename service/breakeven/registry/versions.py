"""A Model to and from the files of a version. Loading runs no stored code."""

from collections.abc import Callable, Collection
from dataclasses import replace
from io import BytesIO

import numpy as np

from breakeven.errors import BreakevenError, DamagedError, InputError, NotFoundError, option
from breakeven.evaluation.thresholds import analyse
from breakeven.model.fingerprints import Fingerprints
from breakeven.model.model import Evidence, Model, Stored
from breakeven.model.predictor import Predictor
from breakeven.policies.policy import Policy
from breakeven.registry.catalog import DEFAULT_REGISTRY, Registry, check_name
from breakeven.registry.changes import Change, changes, refuse_harm
from breakeven.registry.history import Canary
from breakeven.registry.manifest import Contents, strictly
from breakeven.registry.store import Location
from breakeven.scoring.calibration import Calibration
from breakeven.scoring.scorers import Arrays, from_arrays, to_arrays
from breakeven.stats.scores import Scores

ESTIMATOR, _FINGERPRINTS = "estimator.joblib", "fingerprints.npz"
_NOT_COMPARED = "nothing was compared"


def load(name: str | None = None, *, registry: Location = DEFAULT_REGISTRY, version: int | None = None) -> Model:
    """A stored model: the live version unless one is named, of the only model unless one is named."""
    catalog = Registry(registry)
    return read_model(catalog, catalog.resolve(name), version)


def read_model(registry: Registry, name: str, version: int | None = None) -> Model:
    manifest = registry.manifest(name, version)

    def arrays(file: str) -> Arrays:
        with np.load(BytesIO(registry.file(manifest, file)), allow_pickle=False) as stored:
            return dict(stored)

    place = f"{name} version {manifest.version}"
    calibration = strictly(manifest.calibration, Calibration, place)
    return Model(
        name=name,
        predictor=Predictor(manifest.classes, manifest.schema, from_arrays(arrays("scorer.npz")), calibration),
        policy=strictly(manifest.policy, Policy, place),
        evidence=Evidence(*(_scores_from(arrays(f"{part}.npz")) for part in Evidence._fields)),
        provenance=manifest.training,
        fingerprints=Fingerprints(**arrays(_FINGERPRINTS)) if _FINGERPRINTS in manifest.files else None,
        stored=Stored(manifest.version, manifest.checksum, manifest.created),
    )


def release(
    registry: Registry, model: Model, reason: str, *, share: float = 1, force: bool = False, asked: Collection[str] = ()
) -> list[Change]:
    """Make a stored model live, and say what changes. Every way to promote comes through this guard."""
    found: list[Change] = []

    def guard(live: int) -> list[str]:
        found[:] = _changes_from(registry, live, model, registry.released(model.name)[1])
        if not force:
            refuse_harm(found, model, live, share, asked)
        return [str(change) for change in found if change.harm]

    assert model.version is not None
    registry.promote(model.name, model.version, reason, share=share, guard=guard)
    return found


def latest_changes(registry: Registry, name: str) -> list[Change]:
    """What a model's latest promotion or rollback changed. A canary's rollback is compared with the canary."""
    try:
        if len(history := registry.history(name)) < 2:
            return []
        before, after = history[-2:]
        replaced = before.canary.version if before.canary and after.action == "rollback" else before.version
        return _changes_from(registry, replaced, read_model(registry, name, after.version), before.canary)
    except BreakevenError as error:
        # The release has been made, and must not seem to have failed: to repeat a rollback goes one further back.
        return [Change(_NOT_COMPARED, error.message)]


def _changes_from(registry: Registry, old: int, new: Model, canary: Canary | None) -> list[Change]:
    """The changes from version `old` to `new`. Releasing any version but the canary's also ends the canary."""
    try:
        found = changes(read_model(registry, new.name, old), new)
    except (DamagedError, NotFoundError) as error:
        # To release another version is the way out of that.
        found = [Change(_NOT_COMPARED, error.message)]
    if canary and canary.version != new.version:
        share = f"{100 * canary.share:g}%"
        found.append(Change("canary", f"it ends, and version {canary.version} loses its {share} of the requests"))
    return found


class Destination:
    """Where a job's model is to go, checked before the job starts. Without a registry, it is only named."""

    def __init__(self, name: str | None, registry: Location | None, promote: bool = False, force: bool = False) -> None:
        if force and not promote:
            raise InputError(f"{option('force')} is for a release; give {option('promote')} too, or leave it out")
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
            threshold=analyse(model.evidence.out_of_fold, model.policy, model.classes),
            metrics=model.evaluation,
            training=model.provenance,
            schema=model.schema,
        )
        files = {"scorer.npz": _packed(to_arrays(model.predictor.scorer))}
        files |= {f"{part}.npz": _packed(_scores_to(scores)) for part, scores in model.evidence._asdict().items()}
        if model.fingerprints is not None:
            files[_FINGERPRINTS] = _packed(model.fingerprints._asdict())
        manifest = self._registry.add(model.name, contents, files | ({ESTIMATOR: estimator()} if estimator else {}))
        model = replace(model, stored=Stored(manifest.version, manifest.checksum, manifest.created))
        if self._promote:
            release(self._registry, model, "promoted when published", force=self._force, asked=asked)
        return model


def _packed(arrays: Arrays) -> bytes:
    packed = BytesIO()
    np.savez(packed, allow_pickle=False, **arrays)
    return packed.getvalue()


def _scores_to(scores: Scores) -> Arrays:
    names = ("probabilities", "classes", "weights", "positions", "groups", "fixed_shares", "periods")
    arrays = {name: getattr(scores, name) for name in names if getattr(scores, name) is not None}
    # Users' column names can be any text, so they are stored as values and never as an archive's keys.
    for part, columns in (("columns", scores.columns), ("audits", scores.audits)):
        arrays[f"{part}.names"] = np.array(list(columns), dtype=np.str_)
        arrays |= {f"{part}.{at}": column for at, column in enumerate(columns.values())}
    return arrays


def _scores_from(arrays: Arrays) -> Scores:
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
        arrays.get("periods"),
    )
