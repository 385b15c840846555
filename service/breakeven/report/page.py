"""One self-contained HTML file for a model: it loads nothing, and holds no customer's row."""

from base64 import b64encode
from collections.abc import Sequence
from datetime import UTC, datetime
from hashlib import sha256
from importlib.resources import files

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from breakeven.evaluation.metrics import ranked_classes
from breakeven.features.formulas.syntax import hide_identifiers
from breakeven.features.schema import Feature
from breakeven.model.model import Model
from breakeven.model.profile import FEWEST_IN_BIN
from breakeven.model.provenance import FeatureProfile
from breakeven.policies.costs import zero_one_costs
from breakeven.policies.terms import without_limits
from breakeven.registry.history import Release
from breakeven.report import charts, validation, wording
from breakeven.report.backtest import backtest
from breakeven.report.deciles import decile_of_rows, deciles, ks
from breakeven.report.explorer import CELL_NAMES, explorer_tables
from breakeven.report.findings import features_without_codes, findings
from breakeven.report.regions import regions
from breakeven.report.standing import standing_in_words

_TEMPLATES = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_FORMATS = {
    show.__name__: show
    for show in (wording.between, wording.cost, wording.figure, wording.fixed, wording.p_value, wording.percent)
}
_TEMPLATES.filters.update(
    _FORMATS,
    hide_identifiers=hide_identifiers,
    bin_in_words=wording.bin_in_words,
    without_identifiers=wording.without_identifiers,
)
_TEMPLATES.globals.update(_FORMATS, audit_notes=wording.audit_notes, rule_remarks=wording.rule_remarks)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}


def render(model: Model, history: Sequence[Release] = ()) -> str:
    """Return the model report's HTML. The model's release `history` says whether this version is live."""
    assets = files(__package__) / "templates"
    script = "".join((assets / name).read_text(encoding="utf-8") for name in ("explorer.js", "layout.js"))
    sweeps, costs, target = model.evidence.test.sweeps, model.policy.costs, model.provenance.spec.target
    features = {feature.name: feature for feature in model.schema.features}
    test, rating, analysis = model.evidence.test, model.policy.rating, model.threshold()
    binary, tenths = len(model.classes) == 2, decile_of_rows(sweeps[0])
    grades = rating.grades_of(test.probabilities[:, 0]) if rating.grades else None
    tested_grades = [] if grades is None else backtest(test, grades, len(rating.grades))
    tested_deciles = backtest(test, tenths, int(tenths.max()) + 1) if binary else []
    return _TEMPLATES.get_template("page.html").render(
        model=model,
        training=model.provenance,
        spec=model.provenance.applied_spec,
        metrics=model.metrics(),
        analysis=analysis,
        cutoffs=validation.cutoff_table(model, wording.shared_cutoff(analysis)),
        untested=wording.untested_rules_note(model.evaluation, model.provenance.rule_notes),
        inferred=wording.inferred_note(analysis),
        cutoff=wording.shared_cutoff(analysis),
        regions=regions(model),
        today=datetime.now(UTC).date(),
        history=history,
        standing=standing_in_words(model.version, history),
        costs=costs,
        named={action: action for action in costs.actions or ()}
        | {label: wording.label_in_words(label, target) for label in model.classes},
        binary=binary,
        most_probable=costs == zero_one_costs(len(model.classes)) and not costs.two_way,
        weighted=bool((test.weights != 1).any()),
        test_classes=np.bincount(test.classes, minlength=len(model.classes)).tolist(),
        cell_names=CELL_NAMES,
        fewest=FEWEST_IN_BIN,
        validation=validation,
        tested_deciles=tested_deciles,
        tested_grades=tested_grades,
        findings=findings(model, {"grade": tested_grades, "decile": tested_deciles}),
        uncoded=features_without_codes(model),
        uncapped_bands=without_limits(model.policy).bands(),
        bands=[deciles(test, output) for output in range(len(sweeps))],
        ranking={label: {"auc": steps.auc, "ks": ks(steps)} for label, steps in ranked_classes(test).items()},
        features=[_with_bin_labels(profile, features[profile.name]) for profile in model.provenance.profile.features],
        tables=explorer_tables(model),
        charts=charts,
        style=(assets / "report.css").read_text(encoding="utf-8"),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )


def _with_bin_labels(profiled: FeatureProfile, feature: Feature) -> dict[str, object]:
    shape = sorted(profiled.shape, key=lambda point: point.bin is None)
    return vars(profiled) | {"shape": [(_bin_label(feature, point.bin), point.contributions) for point in shape]}


def _bin_label(feature: Feature, index: int | None) -> str:
    if index is None:
        return "(missing)"
    if feature.kind == "category":
        return feature.levels[index]
    edges = [wording.figure(edge) for edge in feature.edges]
    if index == len(edges):
        return f"over {edges[-1]}" if edges else "any value"
    return f"over {edges[index - 1]} to {edges[index]}" if index else f"up to {edges[0]}"
