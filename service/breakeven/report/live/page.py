"""The live report as one self-contained HTML file: it loads nothing, runs no script, and holds no customer's row."""

from collections.abc import Mapping

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from breakeven.log.cases import open_cases
from breakeven.log.coverage import FEWEST_OUTCOMES
from breakeven.log.periods import read_period
from breakeven.log.replies import WITHHELD_BECAUSE, Withheld
from breakeven.model.profile import FEWEST_IN_BIN
from breakeven.monitoring.drift_history import CASES_A_PERIOD
from breakeven.monitoring.live.calendar import PeriodLength, check_period_length, in_words
from breakeven.registry.catalog import DEFAULT_REGISTRY, Registry
from breakeven.registry.store import Location
from breakeven.registry.versions import load
from breakeven.report.live import charts, wording
from breakeven.report.live.facts import MOST_LISTED, Facts, gather
from breakeven.report.live.timeline import Axis
from breakeven.report.wording import audit_notes, between, cost, counted, figure, fixed, listed, percent, review_notes

_LOADER = ChoiceLoader([PackageLoader(__package__), PackageLoader("breakeven.report")])
_TEMPLATES = Environment(loader=_LOADER, autoescape=True, undefined=StrictUndefined)
_FORMATS = {
    show.__name__: show for show in (between, cost, counted, figure, fixed, in_words, listed, wording.money, percent)
}
_TEMPLATES.filters.update(_FORMATS)
_TEMPLATES.globals.update(_FORMATS, Withheld=Withheld, because=WITHHELD_BECAUSE, charts=charts, wording=wording)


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
    with open_cases(log, Registry(registry), model, only_version=version is not None) as cases:
        return render(gather(cases, period, by))


def render(facts: Facts, query: Mapping[str, object] | None = None, home: str = "") -> str:
    """Render the live report's HTML. A served page has controls, set to its `query`, and a link to the `home` page."""
    axis = Axis(facts) if facts.periods else None
    return _TEMPLATES.get_template("live.html").render(
        facts=facts,
        model=facts.model,
        figures=facts.figures,
        query=query,
        home=home,
        axis=axis,
        bands=charts.bands(facts.figures),
        panels=list(charts.panels(facts, axis)) if axis else [],
        audit_notes=audit_notes,
        review_notes=review_notes,
        fewest=FEWEST_OUTCOMES,
        fewest_in_group=FEWEST_IN_BIN,
        most_listed=MOST_LISTED,
        drift_cases=CASES_A_PERIOD,
    )
