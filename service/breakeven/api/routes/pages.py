"""What a browser sees: the list of models, their reports, and API docs that need no network."""

from collections.abc import Callable, Coroutine, Sequence
from datetime import UTC, datetime
from html import escape
from importlib.resources import files
from typing import Annotated, Any
from weakref import WeakKeyDictionary

from fastapi import APIRouter, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, HTMLResponse
from fastapi.routing import APIRoute
from pydantic import Field, field_validator

from breakeven.api.responses import as_input_error, error_response
from breakeven.api.routes.monitoring import PeriodQuery, cases_of
from breakeven.api.routes.queries import VersionQuery, model_of, queued, worker_of
from breakeven.api.serving.models import Served
from breakeven.errors import BreakevenError, NotFoundError
from breakeven.log.periods import read_period
from breakeven.model.model import Model
from breakeven.monitoring.live.calendar import PeriodLength
from breakeven.report.wording import listed

MOST_CHOICES_NAMED = 12

_DOCS_FILES = ("swagger-ui-bundle.js", "swagger-ui.css", "favicon.png")

# Links are relative, so that they also work behind a proxy that adds a prefix.
_PAGE = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>breakeven</title>
<style>
body { max-width: 46rem; margin: 0 auto; padding: 2rem 1rem; color: #17212b; font: 1rem/1.5 system-ui, sans-serif }
h1 { margin: 0; border-bottom: 3px solid }
h2 { margin: 0; font-size: 1.15rem }
ul { padding: 0; list-style: none }
li { padding: .9rem 0; border-top: 1px solid #dde2e8; overflow-wrap: anywhere }
li p { margin: 0 0 .3rem; color: #566270 }
a { color: #1d5fa7 }
li a { display: inline-block; margin-right: 1rem }
li p:last-child { margin: .3rem 0 0 }
</style>
<h1>breakeven</h1>
%s
</html>"""
_HOME = """<p>Cost-optimal decisions from these models. To try a request, open the <a href="docs">API docs</a>.</p>
<ul>%s</ul>"""
_REFUSAL = """<p><strong>This page cannot be shown:</strong> %s.</p>
<p><a href="%s">See the models and their versions</a></p>"""
_KEY_NOTE = b"""<body><p style="font-family: sans-serif">This server answers 401 without an API key. When the browser
asks, give any name, and the key as the password. To send a POST, also give the key under Authorize.</p>"""

# Each model's cached report, with what else it was made from: the release history and the day.
_reports: WeakKeyDictionary[Model, tuple[object, str]] = WeakKeyDictionary()


class PageRoute(APIRoute):
    """A route that gives a browser its errors as a page. Other clients get the usual JSON."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        """Wrap the handler so that a browser gets an error as an HTML page."""
        answer = super().get_route_handler()

        async def answer_or_error_page(request: Request) -> Response:
            try:
                return await answer(request)
            except (BreakevenError, RequestValidationError) as raised:
                if "text/html" not in request.headers.get("accept", ""):
                    raise
                error = raised if isinstance(raised, BreakevenError) else as_input_error(raised)
                body = _REFUSAL % (escape(error.message), _relative_root(request) or "./")
                return HTMLResponse(_PAGE % body, error_response(error).status_code)

        return answer_or_error_page


router = APIRouter(default_response_class=HTMLResponse, route_class=PageRoute)


class LiveReportQuery(PeriodQuery):
    by: Annotated[PeriodLength | None, Field(description="The length of a period; by default, fitted to the log's")] = (
        None
    )

    @field_validator("*", mode="before")
    @classmethod
    def _blank_is_absent(cls, value: object) -> object:
        """The page's form sends its empty fields too."""
        return (value.strip() or None) if isinstance(value, str) else value


@router.get("/", include_in_schema=False)
@queued("look-ups")
def home(request: Request) -> HTMLResponse:
    models, logged = worker_of(request).models, worker_of(request).log is not None
    entries = (
        _home_entry(served, models.registry.versions(name), name == models.default, logged)
        for name, served in models.live.items()
    )
    return HTMLResponse(_PAGE % (_HOME % "".join(entries)))


@router.get("/models/{name}/report", tags=["figures"])
@queued("reports")
def report(name: str, request: Request, query: Annotated[VersionQuery, Query()]) -> HTMLResponse:
    """One self-contained HTML page, as `breakeven report` writes it."""
    model = model_of(request, query)
    history = worker_of(request).models.registry.history(model.name)
    made_from = history, datetime.now(UTC).date()
    if model not in _reports or _reports[model][0] != made_from:
        from breakeven.report.page import render

        _reports[model] = made_from, render(model, history)
    return HTMLResponse(_reports[model][1])


@router.get("/models/{name}/report/live", tags=["monitoring"])
@queued("scans of the log")
def live_report(name: str, request: Request, query: Annotated[LiveReportQuery, Query()]) -> HTMLResponse:
    """What the logged decisions have cost and what needs doing, as `breakeven report --log` writes it."""
    cases, period = cases_of(request, query), read_period(query.since, query.until)
    from breakeven.report.live.facts import gather
    from breakeven.report.live.page import render

    return HTMLResponse(render(gather(cases, period, query.by), query.model_dump(), _relative_root(request)))


@router.get("/docs", include_in_schema=False)
async def docs(request: Request) -> HTMLResponse:
    root = _relative_root(request)
    script, style, icon = (f"{root}docs/{file}" for file in _DOCS_FILES)
    page = get_swagger_ui_html(
        openapi_url=f"{root}openapi.json",
        title="breakeven: API docs",
        swagger_js_url=script,
        swagger_css_url=style,
        swagger_favicon_url=icon,
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
    )
    requires_key = worker_of(request).settings.requires_key
    return HTMLResponse(bytes(page.body).replace(b"<body>", _KEY_NOTE)) if requires_key else page


@router.get("/docs/{file}", include_in_schema=False)
def docs_file(file: str) -> FileResponse:
    if file not in _DOCS_FILES:
        raise NotFoundError("there is no such file; the API docs are at /docs")
    return FileResponse(str(files("fastapi_offline") / "static" / file))


def _relative_root(request: Request) -> str:
    """The relative address of the home page, from the page that was requested."""
    path: str = request.scope["path"]
    return "../" * (path.count("/") - 1 + bool(request.scope.get("closing_slash")))


def _home_entry(served: Served, versions: Sequence[int], default: bool, logged: bool) -> str:
    """The HTML for one model on the home page: what it decides, its pages, and the reports of its other versions."""
    model, canary = served.model, served.released[1]
    name = escape(model.name)
    choices = listed(list(map(str, model.choices)), "or", MOST_CHOICES_NAMED)
    target = model.provenance.spec.target
    job = f"Chooses an action: {choices}" if model.policy.costs.actions else f"Predicts whether “{target}” is {choices}"
    pages = {"Live report": "/report/live"} if logged else {}
    pages |= {"Report": "/report", "Fields": "", "Metrics": "/metrics", "Threshold": "/threshold"}
    links = " ".join(f'<a href="models/{name}{path}">{text}</a>' for text, path in pages.items())
    about = f"Version {model.version}{', the default model' if default else ''}. {escape(job)}."
    if canary:
        about += f" Version {canary.version} is a canary, for {100 * canary.share:g}% of the requests."
    others = " ".join(
        f'<a href="models/{name}/report?version={number}">Version {number}</a>'
        for number in sorted(set(versions) - {model.version}, reverse=True)
    )
    return f"<li><h2>{name}</h2><p>{about}</p>{links}{others and f'<p>Reports of other versions: {others}</p>'}</li>"
