"""`breakeven demo` and `simulate`."""

import json
import shlex
import sys
from itertools import count
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from breakeven.api.settings import Settings
from breakeven.cli import options
from breakeven.cli.display import progress_display, say
from breakeven.cli.summary import show_version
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
    with progress_display() as progress:
        progress("Loading the fitting libraries", 0, 1)
        from breakeven.training.train import train

        model = train(
            DATA, target="creditability", positive="bad", cost_fp=0.25, cost_fn=1, registry=registry, progress=progress
        )
    show_version(Registry(registry), model.name, model.version, as_json=False)
    if serve:
        from breakeven.api import run

        address, body = f"http://{Settings.host}:{port}", json.dumps({"rows": [model.example()]})
        say("", f"Serving until Ctrl-C, and logging each decision. Open {address}, or in another terminal run:", "")
        say(f"curl {address}/predict -d {shlex.quote(body)}", "")
        say("Then see what months of decisions cost, on simulated traffic that is kept apart from this:", "")
        say(_command("simulate"), "")
        sys.stdout.flush()
        run.serve(Settings(registry=registry, port=port, default_model=model.name, log=log))


@app.command()
def simulate() -> None:
    """Simulate months of loans in a new folder, with its own registry and log, and write their live report."""
    names = (f"simulation-{number}" if number > 1 else "simulation" for number in count(1))
    folder = next(path for path in map(Path, names) if not (path.exists() or path.is_symlink()))
    with progress_display() as progress:
        progress("Training on simulated loans, and deciding more", 0, 2)
        from breakeven.cli import simulation
        from breakeven.report.live.page import live_report

        with drafting(folder) as draft:
            draft.mkdir()
            cases = simulation.simulate(draft / "models", draft / "decisions.db")
        # From the finished folder, since the report prints commands that name it.
        progress("Writing the live report", 1, 2)
        page = live_report(str(folder / "decisions.db"), by="month", registry=folder / "models")
        (folder / "live.html").write_text(page, encoding="utf-8")
    where = "--log", str(folder / "decisions.db"), "--registry", str(folder / "models")
    say(
        "",
        f"Simulated {cases:,} loan applications over eight months. All of it is made up, and stays in {folder}/.",
        "A tenth of those declined were approved at random, and only defaults were reported, up to",
        f"{simulation.DELAY_DAYS} days late. Midway, brokers began to send riskier applicants.",
        "",
        "Open the live report, to see what that cost:",
        "",
        (folder / "live.html").resolve().as_uri(),
        "",
        "Next, learn from the log. The new version goes live only if it is shown to be cheaper:",
        "",
        _command("retrain", *where, "--promote"),
        "",
        "To write the report again:",
        "",
        _command("report", *where, "--by", "month", "--output", str(folder / "live.html")),
    )


def _command(*arguments: str) -> str:
    """Build a shell command that starts this program the way it was run: `make demo` leaves it off the PATH."""
    program = [sys.executable, "-m", "breakeven"] if sys.argv[0].endswith(".py") else sys.argv[:1]
    return shlex.join([*program, *arguments])
