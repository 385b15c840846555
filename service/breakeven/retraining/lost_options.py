"""Recovering the options that release 0.2.0 left out of a version that it retrained on the log."""

from dataclasses import replace

from breakeven.errors import NotFoundError
from breakeven.model.model import Model
from breakeven.registry.catalog import Registry
from breakeven.registry.manifest import Manifest

_LOST = ("weight", "prevalence", "audit", "audit_bands", "audit_reference")


def with_lost_options(live: Model, registry: Registry) -> tuple[Model, list[str]]:
    """Restore the lost options from the version that `live` was retrained from, with remarks on what was found."""
    source = registry.manifest(live.name, live.version)
    try:
        # Later releases record `retrained_from`, and lose nothing.
        while source.training.tested_from is not None and source.training.retrained_from is None:
            source = registry.manifest(live.name, source.training.revised_from or _live_before(source, registry))
    except NotFoundError:
        return live, [
            f"release 0.2.0 dropped any --weight, --prevalence and --audit from version {source.version}, and the "
            "version before it has left the registry. If the model had them, train it again with them"
        ]
    spec, original = live.provenance.spec, source.training.spec
    lost = {name: getattr(original, name) for name in _LOST if getattr(original, name) and not getattr(spec, name)}
    if not lost:
        return live, []
    dropped = [column for column in source.training.columns if live.provenance.column(column.name) is None]
    audited = [column for column in dropped if column.use == "audit"]
    record = replace(live.provenance, spec=replace(spec, **lost), columns=[*live.provenance.columns, *audited])
    flags = ", ".join(f"--{name.replace('_', '-')}" for name in lost)
    return replace(live, provenance=record), [f"restored from version {source.version}: {flags}"]


def _live_before(manifest: Manifest, registry: Registry) -> int:
    """The version that was live when this one was made. A model's first version is live without a release."""
    earlier = [
        release.version
        for release in registry.history(manifest.name)
        if release.at <= manifest.created and release.version < manifest.version
    ]
    return earlier[-1] if earlier else 1
