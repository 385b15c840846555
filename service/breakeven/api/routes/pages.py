"""What a browser sees: the list of models, their reports, and API docs that need no network."""

from datetime import UTC, datetime
from html import escape
from importlib.resources import files
from typing import Annotated
from weakref import WeakKeyDictionary

from fastapi import APIRouter, Query, Request
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, HTMLResponse
from pydantic import Field

from breakeven.api.routes.monitoring import During, cases_of
from breakeven.api.routes.queries import Version, model_of, queued, worker_of
from breakeven.api.serving.models import Served
from breakeven.errors import NotFoundError
from breakeven.model.model import Model
from breakeven.monitoring.live.figures import Every
from breakeven.monitoring.periods import read_period

router = APIRouter(default_response_class=HTMLResponse)

_DOCS_FILES = ("swagger-ui-bundle.js", "swagger-ui.css", "favicon.png")

# Links are relative, so that they also work behind a proxy that adds a prefix.
_HOME = """<!DOCTYPE html>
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
li a { margin-right: 1rem }
</style>
<h1>breakeven</h1>
<p>Cost-optimal decisions from these models. To try a request, open the <a href="docs">API docs</a>.</p>
<ul>%s</ul>
</html>"""
_KEY_NOTE = b"""<body><p style="font-family: sans-serif">This server answers 401 without an API key. When the browser
asks, give any name, and the key as the password. To send a POST, also give the key under Authorize.</p>"""

# Each page, with what else it was made from: the release history and the day.
_reports: WeakKeyDictionary[Model, tuple[object, str]] = WeakKeyDictionary()


class LiveReport(During):
    by: Annotated[Every | None, Field(description="The length of a period; by default, fitted to the log's")] = None


@router.get("/", include_in_schema=False)
async def home(request: Request) -> str:
    models, logged = worker_of(request).models, worker_of(request).log is not None
    return _HOME % "".join(_entry(served, name == models.default, logged) for name, served in models.live.items())


@router.get("/models/{name}/report", tags=["figures"])
@queued("reports")
def report(name: str, request: Request, query: Annotated[Version, Query()]) -> HTMLResponse:
    """One self-contained HTML page, as `breakeven report` writes it."""
    model = model_of(request, query)
    history = worker_of(request).models.registry.history(model.name)
    occasion = history, datetime.now(UTC).date()
    if model not in _reports or _reports[model][0] != occasion:
        from breakeven.report.page import render

        _reports[model] = occasion, render(model, history)
    return HTMLResponse(_reports[model][1])


@router.get("/models/{name}/report/live", tags=["monitoring"])
@queued("scans of the log")
def live_report(name: str, request: Request, query: Annotated[LiveReport, Query()]) -> HTMLResponse:
    """What the logged decisions have cost and what needs doing, as `breakeven report --log` writes it."""
    cases, period = cases_of(request, query), read_period(query.since, query.until)
    from breakeven.analysis.live_report.facts import gather
    from breakeven.analysis.live_report.page import render

    return HTMLResponse(render(gather(cases, period, query.by)))


@router.get("/docs", include_in_schema=False)
async def docs(request: Request) -> HTMLResponse:
    root = "../" if request.scope.get("closing_slash") else ""
    script, style, icon = (f"{root}docs/{file}" for file in _DOCS_FILES)
    page = get_swagger_ui_html(
        openapi_url=f"{root}openapi.json",
        title="breakeven: API docs",
        swagger_js_url=script,
        swagger_css_url=style,
        swagger_favicon_url=icon,
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
    )
    return HTMLResponse(bytes(page.body).replace(b"<body>", _KEY_NOTE)) if worker_of(request).settings.keyed else page


@router.get("/docs/{file}", include_in_schema=False)
def docs_file(file: str) -> FileResponse:
    if file not in _DOCS_FILES:
        raise NotFoundError("there is no such file; the API docs are at /docs")
    return FileResponse(str(files("fastapi_offline") / "static" / file))


def _entry(served: Served, default: bool, logged: bool) -> str:
    model, canary = served.model, served.released[1]
    name = escape(model.name)
    choices = escape(" or ".join(map(str, model.choices)))
    pages = {"Live report": "/report/live"} if logged else {}
    pages |= {"Report": "/report", "Fields": "", "Metrics": "/metrics", "Threshold": "/threshold"}
    links = " ".join(f'<a href="models/{name}{path}">{text}</a>' for text, path in pages.items())
    about = f"Version {model.version}{', the default model' if default else ''}. Decides {choices}."
    if canary:
        about += f" Version {canary.version} is a canary, for {100 * canary.share:g}% of the requests."
    return f"<li><h2>{name}</h2><p>{about}</p>{links}</li>"
