"""A model's summary: one line for `repr`, and an HTML table for notebooks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from html import escape

from breakeven.evaluation.figures import Evaluation, Figure, Interval, PolicyAnalysis
from breakeven.features.labels import Label
from breakeven.model.provenance import Provenance
from breakeven.phrases import abridged

NAMES_SHOWN = 12

_CELLS = {"fp": "a false alarm", "fn": "a miss", "tp": "a catch", "tn": "a right pass"}
_METHODS = {"bayes": "set by the costs", "limit": "the cheapest within the limits", "fixed": "fixed by hand"}
_RATES = ("flag_rate", "recall", "precision")
_LEFT = 'style="text-align: left; vertical-align: top"'

Rows = Iterator[tuple[str, str]]


@dataclass(frozen=True)
class Summary:
    """Renders a short description of a model, for `repr` and for notebooks."""

    name: str
    version: int | None
    classes: Sequence[Label]
    provenance: Provenance
    fields: Sequence[str]

    def line(self) -> str:
        """The one-line summary. It computes no figure, since debuggers and tracebacks call it."""
        chosen, target = self.provenance.chosen, self.provenance.spec.target
        return f"{self.name!r}, {self._version}: {chosen} for {target!r} from {len(self.fields):,} field(s)"

    def html(self, policy: PolicyAnalysis, test: Evaluation) -> str:
        """The summary as an HTML table. It sets no colours or fonts, so that it suits any theme."""
        rows = [*self._training_rows(), *self._policy_rows(policy, test), *_result_rows(test)]
        rows += [("Note", remark) for remark in self.provenance.remarks]
        cells = "".join(
            f"<tr><th {_LEFT}>{escape(name)}</th><td {_LEFT}>{escape(text)}</td></tr>" for name, text in rows
        )
        title = f'<caption style="caption-side: top"><b>{escape(self.name)}</b>, {self._version}</caption>'
        # Jupyter would otherwise set the text between two dollar signs as mathematics.
        return f'<table class="tex2jax_ignore mathjax_ignore">{title}{cells}</table>'

    @property
    def _version(self) -> str:
        return "not stored" if self.version is None else f"version {self.version}"

    def _training_rows(self) -> Rows:
        """Yield the summary's (title, text) lines on the target, the fields and the fit."""
        provenance = self.provenance
        yield "Predicts", f"{provenance.spec.target}: {abridged(self.classes, NAMES_SHOWN)}"
        yield "From", abridged(self.fields, NAMES_SHOWN)
        fitted = "imported" if provenance.imported else f"fitted on {provenance.training_rows:,} rows"
        yield "Model", f"{provenance.chosen}, {fitted}"

    def _policy_rows(self, policy: PolicyAnalysis, test: Evaluation) -> Rows:
        """Yield the summary's (title, text) lines on the cutoff, costs, limits and rules."""
        if policy["empirical"] is None:
            yield "Decision", f"the cheapest to expect of: {abridged(list(policy['costs']), NAMES_SHOWN)}"
        else:
            cutoff = "the row's own cutoff" if (p := policy["threshold"]) is None else f"a probability of {p:g}"
            yield "Decision", f"{self.classes[1]} from {cutoff}, {_METHODS[policy['method']]}"
            costs = ((_CELLS[cell], cost) for cell, cost in policy["costs"].items() if cost)
            yield "Costs", "; ".join(f"{cell} {cost}".removesuffix(".0") for cell, cost in costs)
        limits = policy["limits"] | {f"max_rate of {a}": cap["share"] for a, cap in policy.get("max_rate", {}).items()}
        if limits:
            yield "Limits", "; ".join(f"{name} {share:g}" for name, share in limits.items())
        if rules := test.get("rules"):
            yield "Rules, which come first", abridged(list(rules), NAMES_SHOWN)


def _result_rows(test: Evaluation) -> Rows:
    """Yield the summary's (title, text) lines on the test rows' cost, savings, rates and AUC."""
    money = test["cost"]
    yield "Tested on", f"{test['rows']:,} rows, which chose nothing; 95% intervals are in brackets"
    yield "Total cost", _with_interval(money["total"], money["total_interval"], "{:,.2f}".format)
    if (interval := money["savings_interval"]) and interval[0] > 0:
        saved = _with_interval(money["saved"], money["saved_interval"], "{:,.2f}".format)
        yield "Saved", f"{saved} against the best single choice for everyone"
    else:
        yield "Saved", "no saving is shown over the best single choice for everyone"
    rates = [name for name in _RATES if name in test["rates"]] or list(test["rates"])
    for name in rates[:NAMES_SHOWN]:
        shown = _with_interval(test["rates"][name], test["rate_intervals"][name], lambda share: f"{100 * share:.4g}%")
        yield name[0].upper() + name[1:].replace("_", " "), shown
    yield "AUC", _with_interval(test["auc"], test["auc_interval"], "{:.3f}".format)


def _with_interval(value: Figure, interval: Interval, show: Callable[[float], str]) -> str:
    if value is None:
        return "undefined"
    return f"{show(value)} ({show(interval[0])} to {show(interval[1])})" if interval else show(value)
