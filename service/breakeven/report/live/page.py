"""The live report as one self-contained HTML file: it loads nothing, runs no script, and holds no customer's row."""

from datetime import UTC, datetime
from functools import partial

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from breakeven.log.cases import open_cases
from breakeven.log.periods import read_period
from breakeven.model.profile import FEWEST_IN_BIN
from breakeven.monitoring.live.figures import PeriodLength, check_period_length
from breakeven.registry.catalog import DEFAULT_REGISTRY, Registry
from breakeven.registry.store import Location
from breakeven.registry.versions import load
from breakeven.report.live import charts
from breakeven.report.live.calendar import date_of, in_words
from breakeven.report.live.drift import CASES_A_PERIOD
from breakeven.report.live.facts import Facts, gather
from breakeven.report.live.findings import findings
from breakeven.report.live.timeline import Axis
from breakeven.report.live.withholding import FEWEST_OUTCOMES, Withheld
from breakeven.report.live.wording import best_single_choice, money, named
from breakeven.report.wording import audit_notes, between, cost, figure, fixed, percent

_LOADER = ChoiceLoader([PackageLoader(__package__), PackageLoader("breakeven.report")])
_TEMPLATES = Environment(loader=_LOADER, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
_FORMATS = {show.__name__: show for show in (between, cost, date_of, figure, fixed, in_words, money, percent)}
_TEMPLATES.filters.update(_FORMATS)
_TEMPLATES.globals.update(_FORMATS, Withheld=Withheld)


def live_report(
    log: str,
    name: str | None = None,
    *,
    version: int | None = None,
    since: str | None = None,
    until: str | None = None,
    by: PeriodLength | None = None,
    registry: Location = DEFAULT_REGISTRY,
) -> str:
    """Return the live report's HTML for the log at that path or URL. By default, `by` suits the log's span."""
    check_period_length(by)
    model, period = load(name, registry=registry, version=version), read_period(since, until)
    with open_cases(log, Registry(registry), model) as cases:
        return render(gather(cases, period, by))


def render(facts: Facts) -> str:
    """Render the live report's HTML."""
    axis = Axis(facts) if facts.periods else None
    return _TEMPLATES.get_template("live.html").render(
        facts=facts,
        model=facts.model,
        subject=facts.subject,
        made=datetime.fromtimestamp(facts.now, UTC),
        findings=findings(facts),
        axis=axis,
        panels=list(charts.panels(facts, axis)) if axis else [],
        charts=charts,
        named=partial(named, facts.model),
        best_single_choice=best_single_choice,
        audit_notes=audit_notes,
        fewest=FEWEST_OUTCOMES,
        fewest_in_group=FEWEST_IN_BIN,
        drift_cases=CASES_A_PERIOD,
    )
