"""The parts of a version's description, as lines to print. `show` prints them all."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Final

from msgspec import to_builtins

from breakeven.cli.attention import remarks_of
from breakeven.cli.display import Copyable, print_json, table
from breakeven.cli.scorecard import card_and_grades, scorecard_cost
from breakeven.cli.standing import changes_of_publishing, release_status
from breakeven.evaluation.figures import ActionFigures, Evaluation, PolicyAnalysis
from breakeven.features.formulas.syntax import Formula, hide_identifiers, parse, quoted
from breakeven.features.labels import Label
from breakeven.model.provenance import FitSummary, Provenance
from breakeven.options.spec import Spec
from breakeven.phrases import abridged
from breakeven.registry.catalog import Registry
from breakeven.registry.history import Release
from breakeven.registry.manifest import Manifest
from breakeven.report.wording import (
    audit_notes,
    between,
    cap_in_words,
    figure,
    fixed,
    inferred_note,
    label_in_words,
    listed,
    percent,
    rule_remarks,
    shared_cutoff,
    untested_rules_note,
    unworded_declines,
)

_FEATURES_SHOWN = 10
_RATES_SHOWN = ("accuracy", "flag_rate", "true_positive_rate", "false_positive_rate", "precision")
_AUDITED: Final = ("flag_rate", "false_positive_rate", "false_negative_rate", "mean_probability", "prevalence")


def print_version_json(registry: Registry, name: str, version: int | None, *, just_published: bool) -> None:
    manifest, (live, canary) = registry.manifest(name, version), registry.released(name)
    status = {"model": name, "live": manifest.version in (live, canary and canary.version), "canary": canary}
    changes = {"changes": changes_of_publishing(registry, name, manifest.version)} if just_published else {}
    print_json(to_builtins({**status, **changes, **vars(manifest), "history": registry.history(name)}))


def full_description(registry: Registry, manifest: Manifest) -> Iterator[str]:
    training, metrics = manifest.training, manifest.metrics
    yield from rows_used(training)
    yield from (f"  Note: {remark}." for remark in remarks_of(training))
    yield from columns_read(training, len(training.columns))
    yield from _strongest_features(training)
    if windows := window_options(training.spec):
        yield from ("", "Windows, as options that you can copy and edit:", *windows)
    yield from _candidates(training)
    yield from (f"  {line}" for line in scorecard_cost(manifest))
    yield from card_and_grades(manifest)
    yield from _coefficients(training.fit)
    yield ""
    yield from decision(manifest)
    yield from _policy_details(manifest.threshold, manifest.classes)
    yield from (f"  {line}" for line in feedback_options(training.spec))
    yield from ("", f"On the {metrics['rows']:,} test rows, which chose nothing:")
    notes = inferred_note(manifest.threshold), untested_rules_note(metrics, training.rule_notes)
    yield from (f"  {note}" for note in notes if note)
    yield from figures_at_cutoff(metrics)
    yield from _rules(metrics, training)
    yield from _audits(metrics)
    if training.spec.reason_codes and (unworded := unworded_declines(training.main_reasons)):
        yield from ("", unworded)
    yield from ("", "Releases:")
    yield from table(("when", "what", "live", "by", "why"), map(_release_row, registry.history(manifest.name)), 5)
    yield from ("", *release_status(registry, manifest))


def _release_row(release: Release) -> tuple[str, ...]:
    beside = f", and {canary.version} for {percent(canary.share)}" if (canary := release.canary) else ""
    why = "\n".join(filter(None, (release.reason, *(f"despite {objection}" for objection in release.forced))))
    return release.at, release.action, f"version {release.version}{beside}", release.by, why


def decision(manifest: Manifest) -> Iterator[str]:
    """Yield a line that says how the version decides, and then its costs, or its bands and caps."""
    policy, classes = manifest.threshold, manifest.classes
    costs = policy["costs"]
    if policy["empirical"] is None:
        if _is_most_probable(policy, classes):
            yield "Decision: the most probable class."
            return
        yield f"Decision: {listed(list(costs), 'or')}, whichever has the least expected cost."
        for band in policy["bands"] or ():
            yield f"  {band['action']} when the probability is from {figure(band['from'])} to {figure(band['to'])}"
        for action, cap in policy.get("max_rate", {}).items():
            yield f"  {cap_in_words(action, cap)}"
        return
    spread = f", from {between(ends)}" if (ends := policy.get("threshold_range")) else ""
    cutoff = f"the row's own threshold{spread}" if (shared := shared_cutoff(policy)) is None else figure(shared, 6)
    limits = ", ".join(f"{name.replace('_', ' ')} {share:g}" for name, share in policy["limits"].items())
    source = {"bayes": "set by the costs", "limit": f"the cheapest that holds {limits}", "fixed": "fixed by hand"}
    names = {"fp": "a false alarm", "fn": "a miss", "tp": "a catch", "tn": "a right pass"}
    cost_texts = {name: cost if isinstance(cost, str) else f"{cost:g}" for name, cost in costs.items() if cost}
    positive = label_in_words(classes[1], manifest.training.spec.target)
    yield f"Decision: {positive} when its probability is at least {cutoff} ({source[policy['method']]})."
    yield f"  Costs: {', '.join(f'{names[name]} {cost}' for name, cost in cost_texts.items())}."


def _is_most_probable(policy: PolicyAnalysis, classes: Sequence[Label]) -> bool:
    labels = list(map(str, classes))
    zero_one = [(action, {label: float(action != label) for label in labels}) for action in labels]
    return len(classes) > 2 and list(policy["costs"].items()) == zero_one


def _policy_details(policy: PolicyAnalysis, classes: Sequence[Label]) -> Iterator[str]:
    if policy["empirical"] is None and not _is_most_probable(policy, classes):
        rows = ((action, *cells.values()) for action, cells in policy["costs"].items() if isinstance(cells, dict))
        yield from table(("cost of", *(f"if {label}" for label in classes)), rows)
    elif policy["empirical"] is not None and policy["threshold"] is not None:
        yield f"  Out of fold, cutoffs from {between(policy['empirical']['range'])} cost about as little as the best."


def total_costs(metrics: ActionFigures) -> Iterator[str]:
    cost = metrics["cost"]
    costs = {"this policy": cost["total"]} | ({"a cutoff of 0.5": cost["at_half"]} if "at_half" in cost else {})
    costs |= {f"always {choice}": total for choice, total in cost["blankets"].items()}
    return table(("", "total cost"), ((name, f"{total:,.2f}") for name, total in costs.items()))


def figures_at_cutoff(metrics: ActionFigures) -> Iterator[str]:
    matrix, cost = metrics["confusion_matrix"], metrics["cost"]
    choices = matrix.get("actions") or [f"predicted {label}" for label in matrix["labels"]]
    counts = zip(matrix["labels"], matrix["counts"], strict=True)
    yield from table(("", *choices), ((f"actual {label}", *(f"{n:,}" for n in row)) for label, row in counts))
    if matrix["counts"] != matrix["weighted_counts"]:
        yield "  These counts are rows; the rates and costs below are weighted."
    shown = [name for name in metrics["rates"] if name in _RATES_SHOWN or "actions" in matrix]
    rates = [
        (name.replace("_", " "), percent(metrics["rates"][name]), between(metrics["rate_intervals"][name], percent))
        for name in shown
    ]
    yield ""
    yield from table(
        ("", "", "95% interval"),
        [*rates, ("AUC", figure(metrics["auc"], 3), between(metrics["auc_interval"], lambda x: figure(x, 3)))],
    )
    yield from ("", *total_costs(metrics))
    spread = between(cost["savings_interval"], percent)
    savings = f"{percent(cost['savings'])} of what perfect foresight would (95% interval {spread})"
    if cost["savings_interval"] and cost["savings_interval"][0] > 0:
        yield from ("", f"  Against the best single choice for everyone, it saves {cost['saved']:,.2f}: {savings}.")
    else:
        yield from ("", f"  No saving is shown over the best single choice for everyone: the estimate is {savings}.")


def feedback_options(spec: Spec) -> Iterator[str]:
    if spec.label_delay is not None:
        yield f"Outcomes take {spec.label_delay} to be known."
    if spec.assume is not None:
        when = "once it is that old" if spec.label_delay else "however young it is"
        yield f"A case that was approved and has no outcome counts as {spec.assume}, {when}."
    if spec.explore is not None:
        share = hide_identifiers(spec.explore) if isinstance(spec.explore, str) else f"{100 * spec.explore:g}%"
        yield f"A server with a log approves a random share of the cases that the model declines: {share}."


def rows_used(training: Provenance) -> Iterator[str]:
    yield f"Data: {training.training_rows:,} rows to train and {training.test_rows:,} to test."
    for reason, rows in training.left_out.items():
        yield f"  Left out: {rows:,} row(s) {reason}."


def columns_read(training: Provenance, most: int) -> Iterator[str]:
    """Yield a table of how the columns were read, which names at most `most` of each kind."""
    groups: dict[str, list[str]] = {}
    windowed = _windowed(training.spec)
    # Where some go unnamed, those with a note on how they were read come first.
    for column in sorted(training.columns, key=lambda column: len(training.columns) > most and not column.note):
        use = {"number": "numbers", "category": "categories", "boolean": "booleans"}.get(column.kind, "dates")
        name = column.name + (f" ({column.note})" if column.note and column.name not in windowed else "")
        groups.setdefault(use if column.use == "feature" else column.use, []).append(name)
    yield from table(
        ("read as", "columns"), ((use, abridged(names, most)) for use, names in groups.items()), text_columns=2
    )


def _strongest_features(training: Provenance) -> Iterator[str]:
    if strongest := training.strongest():
        yield from ("", "Each feature alone, on the training rows; one far above the rest may be a leak:")
        yield from table(("feature", "AUC"), ((name, f"{auc:.3f}") for name, auc in strongest[:_FEATURES_SHOWN]))
        if rest := strongest[_FEATURES_SHOWN:]:
            yield f"  The other {len(rest):,} are at most {rest[0][1]:.3f}."


def _windowed(spec: Spec) -> dict[str, Formula]:
    """The derived columns whose formulas hold a window."""
    return {name: formula for name, text in spec.definitions if (formula := parse(text)).fetched}


def window_options(spec: Spec) -> list[str]:
    definitions = (f"{quoted(name)} = {formula.shortened()}" for name, formula in _windowed(spec).items())
    return [Copyable(f"  --derive {shlex.quote(text)}") for text in definitions]


def _candidates(training: Provenance) -> Iterator[str]:
    if not training.candidates:
        return
    method = f"{training.folds} folds" if training.folds > 1 else "one validation split"
    yield from ("", f"Candidates, compared by {training.spec.select} on {method}, after calibration:")
    yield from table(
        ("", "candidate", "setting", "log loss", "AUC", "0-1 loss", "cost per row"),
        (
            (
                "*" * (entry["name"] == training.chosen),
                entry["name"],
                ", ".join(f"{name} {figure(value, 3)}" for name, value in entry["setting"].items()),
                *(fixed(entry[name], 4) for name in ("log_loss", "auc", "zero_one_loss", "cost_per_row")),
            )
            for entry in training.candidates
        ),
        text_columns=3,
    )
    for entry in training.candidates:
        if "lambda_min" in entry:
            least, sparse = (
                f"{figure(entry[key]['lambda'], 3)} ({entry[key]['non_zero']} non-zero)"
                for key in ("lambda_min", "lambda_1se")
            )
            yield f"  {entry['name']}: lambda.min {least}, lambda.1se {sparse}"
    if stored := training.fit.get("stored_rows"):
        yield f"  A kNN model holds its {stored:,} training rows: guard the registry as you guard the data."


def _coefficients(fit: FitSummary) -> Iterator[str]:
    if "coefficients" not in fit:
        return
    yield from ("", "Coefficients, before calibration:")
    terms = {term: v if isinstance(v, dict) else {"coefficient": v} for term, v in fit["coefficients"].items()}
    rows = (
        (term, *(f"{value:.4f}" if abs(value) >= 5e-4 else f"{value:.2e}" for value in values.values()))
        for term, values in terms.items()
    )
    yield from table(("term", *next(iter(terms.values()), ())), rows)
    if "deviance" in fit:
        criteria = f"AIC {fit['aic']:,.2f}, BIC {fit['bic']:,.2f}"
        yield f"  Deviance {fit['deviance']:,.2f}, {criteria}, with {fit['parameters']} parameters."


def _rules(metrics: Evaluation, training: Provenance) -> Iterator[str]:
    if rules := metrics.get("rules", {}):
        yield from ("", *rule_prices(metrics))
    elif training.rule_notes:
        yield from ("", "Rules:")
    for name, remark in rule_remarks(rules, training).items():
        yield f"  Note: {name} {remark}."
    if training.overrun:
        yield f"  Note: the rules overrun a cap, so a release needs --force. {training.overrun}."


def rule_prices(metrics: Evaluation) -> Iterator[str]:
    if not (rules := metrics.get("rules")):
        return
    yield "Rules, in the order they are tried. A saving below 0 is the rule's price:"
    rows = (
        (
            *(name, rule["then"], f"{rule['rows']:,}", f"{rule['changed']:,}"),
            *(fixed(rule["saved"], 2), between(rule["saved_interval"])),
        )
        for name, rule in rules.items()
    )
    yield from table(("rule", "then", "decides", "overrules the model", "saves", "95% interval"), rows, text_columns=2)


def _audits(metrics: Evaluation) -> Iterator[str]:
    choices = metrics["confusion_matrix"].get("actions") or metrics["confusion_matrix"]["labels"]
    for column, audit in metrics.get("audit", {}).items():
        shown = [name for name in _AUDITED if name in audit["groups"][0]]
        rows = (
            (
                group["group"],
                f"{group['rows']:,}",
                *(percent(group[name]) for name in shown),
                figure(group["cost_per_row"]),
                figure(group.get("adverse_impact_ratio"), 2),
                between(group["intervals"].get("adverse_impact_ratio"), lambda ratio: figure(ratio, 2)),
                "adverse" * group.get("adverse", False),
            )
            for group in audit["groups"]
        )
        yield from ("", f"Audit by {column}:")
        names = (name.replace("_", " ") for name in shown)
        yield from table(("group", "rows", *names, "cost per row", "impact ratio", "95% interval", ""), rows)
        yield from (f"  {sentence}" for sentence in audit_notes(column, audit, choices))
