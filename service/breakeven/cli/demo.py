"""`breakeven demo` and `simulate`."""

import json
import logging
import sys
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from breakeven import progress
from breakeven.api.settings import Settings
from breakeven.cli import options
from breakeven.cli.display import Unbroken, command, say, width
from breakeven.cli.summary import show_summary
from breakeven.cli.waiting import showing_progress
from breakeven.drafts import drafting
from breakeven.registry.catalog import Registry

app = Typer()

DATA = Path(__file__).parent.parent / "data" / "german_credit.csv"


@app.command()
def demo(
    port: Annotated[
        int, Option(envvar="BREAKEVEN_PORT", min=1, max=65535, help="The port to listen on.")
    ] = Settings.port,
    serve: Annotated[bool, Option(help="Serve the model once it is trained.")] = True,
    log: Annotated[str, Option(metavar="PATH_OR_URL", help="Where to log the decisions.")] = "decisions.db",
    registry: options.RegistryOption = options.DEFAULT_REGISTRY,
) -> None:
    """Train on the bundled German credit data, where a default loses 1 and a repaid loan earns 0.25, and serve."""
    with showing_progress("Loading the fitting libraries"):
        from breakeven.training.train import train

        model = train(
            DATA,
            target="creditability",
            positive="bad",
            cost_fp=0.25,
            cost_fn=1,
            registry=registry,
            progress=progress.report,
        )
    address = f"http://{Settings.host}:{port}"
    trying = [f"Serving until Ctrl-C. Open {address}, or in another terminal run:", *_curl(address, model.example())]
    simulating = ["Next, see what months of decisions cost, on simulated traffic:", command("simulate")]
    show_summary(Registry(registry), model.name, model.version, [*trying, *simulating] if serve else simulating)
    if serve:
        from breakeven.api import run

        sys.stdout.flush()
        # The server's routine log lines would push the next steps off the screen. Its warnings still show.
        logging.disable(logging.INFO)
        run.serve(Settings(registry=registry, port=port, default_model=model.name, log=log))


def _curl(address: str, row: Mapping[str, object]) -> list[str]:
    """Build a request for one row, breaking its lines between the fields, where JSON allows that."""
    lines = [f"  curl {address}/predict -d '" + '{"rows": [{']
    for number, (name, value) in enumerate(row.items(), 1):
        field = json.dumps({name: value}, separators=(",", ":"))[1:-1].replace("'", r"\u0027")
        field += "," if number < len(row) else "}]}'"
        if len(lines[-1] + field) > width():
            lines.append("  ")
        lines[-1] += field
    # A field that is wider than the terminal must not be broken.
    return [Unbroken(line) for line in lines]


@app.command()
def simulate() -> None:
    """Simulate months of loans in a new folder, with its own registry and log, and write their live report."""
    names = (f"simulation-{number}" if number > 1 else "simulation" for number in count(1))
    folder = next(path for path in map(Path, names) if not (path.exists() or path.is_symlink()))
    with showing_progress("Training on simulated loans, and deciding more"):
        from breakeven.cli import simulation
        from breakeven.report.live.page import live_report

        with drafting(folder) as draft:
            draft.mkdir()
            cases = simulation.simulate(draft / "models", draft / "decisions.db")
        # From the finished folder, since the report prints commands that name it.
        progress.report("Writing the live report")
        page = live_report(str(folder / "decisions.db"), by="month", registry=folder / "models")
        (folder / "live.html").write_text(page, encoding="utf-8")
    where = "--log", str(folder / "decisions.db"), "--registry", str(folder / "models")
    say(
        "",
        f"Simulated {cases:,} loan applications over eight months. All of it is made up, and stays in {folder}/.",
        "A tenth of those declined were approved at random, and only defaults were reported, up to "
        f"{simulation.DELAY_DAYS} days late. Midway, brokers began to send riskier applicants.",
        "",
        "Open the live report, to see what that cost:",
        "",
        (folder / "live.html").resolve().as_uri(),
        "",
        "Next, learn from the log. The new version goes live only if it is shown to be cheaper:",
        "",
        command("retrain", *where, "--promote"),
        "",
        "To write the report again:",
        "",
        command("report", *where, "--by", "month", "--output", str(folder / "live.html")),
    )
