"""The command line. Commands import what they need only when they run, so that --help is quick."""

import sys
from io import TextIOWrapper

import typer

from breakeven.cli import (
    alternatives,
    comparing,
    costs,
    demo,
    history,
    live,
    monitoring,
    releases,
    reporting,
    retraining,
    scorecard,
    scoring,
    serving,
    training,
)
from breakeven.cli.display import plain, width, wrap
from breakeven.cli.overview import ByTask
from breakeven.cli.signals import unwinding_on_signals
from breakeven.errors import BreakevenError, DamagedError, InputError, NotFoundError, on_command_line

app = typer.Typer(
    help="Turn a labelled table and the cost of each mistake into a decision service.",
    cls=ByTask,
    epilog="`breakeven COMMAND --help` lists a command's options.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_BUILDING = (demo, training, serving, scoring, costs, reporting, scorecard, alternatives)
_RUNNING = (releases, history, monitoring, live, comparing, retraining)
for commands in (*_BUILDING, *_RUNNING):
    app.add_typer(commands.app)


def main() -> None:
    """Run the command line, and turn a known error into a message and an exit status."""
    if isinstance(sys.stdout, TextIOWrapper):
        # A name that the terminal's encoding lacks must not stop a command that has done its work.
        sys.stdout.reconfigure(errors="backslashreplace")
    token = on_command_line.set(True)
    try:
        with unwinding_on_signals():
            app(prog_name="breakeven")
    except BreakevenError as error:
        _show_error(error.message)
        sys.exit(2 if isinstance(error, InputError | NotFoundError | DamagedError) else 1)
    except ModuleNotFoundError as error:
        _show_error(
            f"this command needs {error.name}, which is not installed. The serve image has no training "
            "libraries: use the full image, which `docker build .` makes, or install breakeven with pip"
        )
        sys.exit(2)
    finally:
        on_command_line.reset(token)


def _show_error(message: str) -> None:
    """Wrap an error only in a terminal, so that it stays on one line in a job's log."""
    text = f"error: {plain(message)}"
    print(*wrap(text, width(sys.stderr)) if sys.stderr.isatty() else [text], sep="\n", file=sys.stderr)
