"""The printed summary of a version, and of what its release changes."""

import shlex
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Final

from msgspec import to_builtins

from breakeven.cli.display import print_json, print_table, say
from breakeven.cli.scorecard import show_card, show_scorecard_cost
from breakeven.evaluation.figures import ActionFigures, Evaluation, PolicyAnalysis, RulePrice
from breakeven.features.formulas.syntax import Formula, hide_identifiers, parse, quoted
from breakeven.features.labels import Label
from breakeven.model.provenance import FitSummary, Provenance
from breakeven.options.spec import Spec
from breakeven.registry.catalog import Registry
from breakeven.registry.history import Canary, Release
from breakeven.report.wording import (
    audit_notes,
    between,
    cap_in_words,
    figure,
    fixed,
    inferred_note,
    percent,
    rule_remarks,
    shared_cutoff,
    untested_rules_note,
    unworded_declines,
)

if TYPE_CHECKING:
    from breakeven.registry.changes import Change

_FEATURES_SHOWN = 10
_RATES_SHOWN = ("accuracy", "flag_rate", "true_positive_rate", "false_positive_rate", "precision")
_AUDITED: Final = ("flag_rate", "false_positive_rate", "false_negative_rate", "mean_probability", "prevalence")


def show_version(registry: Registry, name: str, version: int | None, *, as_json: bool, full: bool = False) -> None:
    """Print a version's summary: with `full`, its coefficients and releases too; otherwise what publishing changed."""
    manifest = registry.manifest(name, version)
    (live, canary), history = registry.released(name), registry.history(name)
    is_live = manifest.version in (live, canary and canary.version)
    changes = [] if full else changes_of_publishing(registry, name, manifest.version)
    if as_json:
        status = {"model": name, "live": is_live, "canary": canary} | ({} if full else {"changes": changes})
        print_json(to_builtins({**status, **vars(manifest), "history": history}))
        return
    training, version = manifest.training, manifest.version
    if full or training.revised_from is None:
        _show_columns(training)
        _show_windows(training.spec)
        _show_candidates(training)
        show_scorecard_cost(manifest)
    show_card(manifest)
    if full:
        _show_coefficients(training.fit)
    show_policy(manifest.threshold, manifest.classes)
    _show_feedback_options(training.spec)
    say("", f"On the {manifest.metrics['rows']:,} test rows, which chose nothing:")
    notes = inferred_note(manifest.threshold), untested_rules_note(manifest.metrics, training.rule_notes)
    for note in filter(None, notes):
        say(f"  {note}")
    show_metrics(manifest.metrics)
    _show_rules(manifest.metrics, training)
    _show_audits(manifest.metrics)
    if training.spec.reason_codes and (unworded := unworded_declines(training.main_reasons)):
        say("", unworded)
    if full:
        say("", "Releases:")
        print_table(("when", "what", "live", "by", "why"), map(_release_row, history), text_columns=5)
    if live == version:
        say("")
        show_changes(changes)
        say(f"{name} version {version} is live in {registry.store.location}.")
    elif not is_live:
        promote = f"breakeven promote --name {name} --version {version}"
        say("", f"{name} version {version} is stored, but version {live} is live. To release it: {promote}")
    if canary:
        say("", canary_note(name, canary))


def changes_of_publishing(registry: Registry, name: str, version: int | None) -> list["Change"]:
    """Return what a newly published version changed: nothing, unless it was promoted over another."""
    from breakeven.registry.versions import latest_changes

    return latest_changes(registry, name) if registry.live(name) == version else []


def show_changes(changes: Sequence["Change"]) -> None:
    if changes:
        say("What changes:", *(f"  {change}" + f" ({change.harm})" * bool(change.harm) for change in changes), "")


def canary_note(name: str, canary: Canary) -> str:
    """Return a sentence that names the canary, and the commands that finish or end it."""
    return (
        f"Version {canary.version} is a canary, for {percent(canary.share)} of the requests. "
        f"`breakeven promote --name {name}` finishes it, and `breakeven rollback --name {name}` ends it."
    )


def _release_row(release: Release) -> tuple[str, ...]:
    beside = f", and {canary.version} for {percent(canary.share)}" if (canary := release.canary) else ""
    why = "\n".join(filter(None, (release.reason, *(f"despite {objection}" for objection in release.forced))))
    return release.at, release.action, f"version {release.version}{beside}", release.by, why


def show_policy(policy: PolicyAnalysis, classes: Sequence[Label]) -> None:
    costs = policy["costs"]
    if policy["empirical"] is None:
        labels = list(map(str, classes))
        zero_one = [(action, {label: float(action != label) for label in labels}) for action in labels]
        if len(classes) > 2 and list(costs.items()) == zero_one:
            say("", "Decision: the most probable class.")
            return
        say("", "Decision: the action of least expected cost, where each costs:")
        rows = ((action, *cells.values()) for action, cells in costs.items() if isinstance(cells, dict))
        print_table(("action", *(f"if {label}" for label in classes)), rows)
        for band in policy["bands"] or ():
            say(f"  {band['action']} when the probability is from {figure(band['from'])} to {figure(band['to'])}")
        for action, cap in policy.get("max_rate", {}).items():
            say(f"  {cap_in_words(action, cap)}")
        return
    spread = f", from {between(ends)}" if (ends := policy.get("threshold_range")) else ""
    cutoff = f"the row's own threshold{spread}" if (shared := shared_cutoff(policy)) is None else figure(shared, 6)
    limits = ", ".join(f"{name.replace('_', ' ')} {share:g}" for name, share in policy["limits"].items())
    source = {"bayes": "set by the costs", "limit": f"the cheapest that holds {limits}", "fixed": "fixed by hand"}
    names = {"fp": "a false alarm", "fn": "a miss", "tp": "a catch", "tn": "a right pass"}
    cost_texts = {name: cost if isinstance(cost, str) else f"{cost:g}" for name, cost in costs.items() if cost}
    say(
        "",
        f"Decision: {classes[1]} when its probability is at least {cutoff} ({source[policy['method']]}).",
        f"  Costs: {', '.join(f'{names[name]} {cost}' for name, cost in cost_texts.items())}.",
    )
    if policy["threshold"] is not None:
        say(f"  Out of fold, cutoffs from {between(policy['empirical']['range'])} cost about as little as the best.")


def show_metrics(metrics: ActionFigures) -> None:
    matrix, cost = metrics["confusion_matrix"], metrics["cost"]
    choices = matrix.get("actions") or [f"predicted {label}" for label in matrix["labels"]]
    counts = zip(matrix["labels"], matrix["counts"], strict=True)
    print_table(("", *choices), ((f"actual {label}", *(f"{n:,}" for n in row)) for label, row in counts))
    if matrix["counts"] != matrix["weighted_counts"]:
        say("  These counts are rows; the rates and costs below are weighted.")
    shown = [name for name in metrics["rates"] if name in _RATES_SHOWN or "actions" in matrix]
    rates = [
        (name.replace("_", " "), percent(metrics["rates"][name]), between(metrics["rate_intervals"][name], percent))
        for name in shown
    ]
    say("")
    print_table(
        ("", "", "95% interval"),
        [*rates, ("AUC", figure(metrics["auc"], 3), between(metrics["auc_interval"], lambda x: figure(x, 3)))],
    )
    costs = {"this policy": cost["total"]} | ({"a cutoff of 0.5": cost["at_half"]} if "at_half" in cost else {})
    costs |= {f"always {choice}": total for choice, total in cost["blankets"].items()}
    say("")
    print_table(("", "total cost"), ((name, f"{total:,.2f}") for name, total in costs.items()))
    spread = between(cost["savings_interval"], percent)
    savings = f"{percent(cost['savings'])} of what perfect foresight would (95% interval {spread})"
    if cost["savings_interval"] and cost["savings_interval"][0] > 0:
        say("", f"  Against the best single choice for everyone, it saves {cost['saved']:,.2f}: {savings}.")
    else:
        say("", f"  No saving is shown over the best single choice for everyone: the estimate is {savings}.")


def _show_feedback_options(spec: Spec) -> None:
    if spec.label_delay is not None:
        say(f"  Outcomes take {spec.label_delay} to be known.")
    if spec.assume is not None:
        when = "once it is that old" if spec.label_delay else "however young it is"
        say(f"  A case that was approved and has no outcome counts as {spec.assume}, {when}.")
    if spec.explore is not None:
        share = hide_identifiers(spec.explore) if isinstance(spec.explore, str) else f"{100 * spec.explore:g}%"
        say(f"  A server with a log approves a random share of the cases that the model declines: {share}.")


def _show_columns(training: Provenance) -> None:
    say(f"Data: {training.training_rows:,} rows to train and {training.test_rows:,} to test.")
    for reason, rows in training.left_out.items():
        say(f"  Left out: {rows:,} row(s) {reason}.")
    for remark in training.remarks:
        say(f"  Note: {remark}.")
    groups: dict[str, list[str]] = {}
    windowed = _windowed(training.spec)
    for column in training.columns:
        use = {"number": "numbers", "category": "categories", "boolean": "booleans"}.get(column.kind, "dates")
        name = column.name + (f" ({column.note})" if column.note and column.name not in windowed else "")
        groups.setdefault(use if column.use == "feature" else column.use, []).append(name)
    print_table(("read as", "columns"), ((use, ", ".join(names)) for use, names in groups.items()), text_columns=2)
    if strongest := training.strongest():
        say("", "Each feature alone, on the training rows; one far above the rest may be a leak:")
        print_table(("feature", "AUC"), ((name, f"{auc:.3f}") for name, auc in strongest[:_FEATURES_SHOWN]))
        if rest := strongest[_FEATURES_SHOWN:]:
            say(f"  The other {len(rest):,} are at most {rest[0][1]:.3f}.")


def _windowed(spec: Spec) -> dict[str, Formula]:
    """The derived columns whose formulas hold a window."""
    return {name: formula for name, text in spec.definitions if (formula := parse(text)).fetched}


def _show_windows(spec: Spec) -> None:
    if formulas := _windowed(spec):
        options = (shlex.quote(f"{quoted(name)} = {formula.shortened()}") for name, formula in formulas.items())
        say("", "Windows, as options that you can copy and edit:", *(f"  --derive {text}" for text in options))


def _show_candidates(training: Provenance) -> None:
    if not training.candidates:
        return
    method = f"{training.folds} folds" if training.folds > 1 else "one validation split"
    say("", f"Candidates, compared by {training.spec.select} on {method}, after calibration:")
    print_table(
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
            say(f"  {entry['name']}: lambda.min {least}, lambda.1se {sparse}")
    if stored := training.fit.get("stored_rows"):
        say(f"  A kNN model holds its {stored:,} training rows: guard the registry as you guard the data.")


def _show_coefficients(fit: FitSummary) -> None:
    if "coefficients" not in fit:
        return
    say("", "Coefficients, before calibration:")
    terms = {term: v if isinstance(v, dict) else {"coefficient": v} for term, v in fit["coefficients"].items()}
    rows = (
        (term, *(f"{value:.4f}" if abs(value) >= 5e-4 else f"{value:.2e}" for value in values.values()))
        for term, values in terms.items()
    )
    print_table(("term", *next(iter(terms.values()), ())), rows)
    if "deviance" in fit:
        criteria = f"AIC {fit['aic']:,.2f}, BIC {fit['bic']:,.2f}"
        say(f"  Deviance {fit['deviance']:,.2f}, {criteria}, with {fit['parameters']} parameters.")


def _show_rules(metrics: Evaluation, training: Provenance) -> None:
    if rules := metrics.get("rules", {}):
        _show_rule_prices(rules)
    elif training.rule_notes:
        say("", "Rules:")
    for name, remark in rule_remarks(rules, training.rule_notes).items():
        say(f"  Note: {name} {remark}.")
    if training.overrun:
        say(f"  Note: the rules overrun a cap, so a release needs --force. {training.overrun}.")


def _show_rule_prices(rules: Mapping[str, RulePrice]) -> None:
    say("", "Rules, which are in these figures. The first that is true decides; a saving below 0 is its price:")
    rows = (
        (
            *(name, rule["then"], f"{rule['rows']:,}", f"{rule['changed']:,}"),
            *(fixed(rule["saved"], 2), between(rule["saved_interval"])),
        )
        for name, rule in rules.items()
    )
    print_table(("rule", "then", "decides", "overrules the model", "saves", "95% interval"), rows, text_columns=2)


def _show_audits(metrics: Evaluation) -> None:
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
        say("", f"Audit by {column}:")
        names = (name.replace("_", " ") for name in shown)
        print_table(("group", "rows", *names, "cost per row", "impact ratio", "95% interval", ""), rows)
        say(*(f"  {sentence}" for sentence in audit_notes(column, audit, choices)))
