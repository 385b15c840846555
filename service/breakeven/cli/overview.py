"""The list of commands in `breakeven --help`."""

from typing import Any

from typer.core import TyperGroup

TASKS = {
    "Try it": {
        "demo": "Train on bundled credit data, and serve the model.",
        "simulate": "Simulate months of loans, and report what they cost.",
    },
    "Build a model": {
        "train": "Fit a classifier, and take its cutoff from the costs.",
        "import": "Calibrate and test a model or a score from elsewhere.",
        "policy": "Change costs, limits, rules or reasons without refitting.",
        "threshold": "Find the cheapest cutoff for a table of scores.",
    },
    "Review a model": {
        "list": "List the models and their versions.",
        "show": "Show everything about a version.",
        "report": "Write an HTML report on a version, or on its decisions.",
        "scorecard": "Print a scorecard, or write it as a table or as SQL.",
        "alternatives": "Look for a less discriminatory model.",
        "compare": "Find which of two versions is cheaper on the same cases.",
    },
    "Release and decide": {
        "promote": "Make a version live, or give it a share of the requests.",
        "rollback": "Go back to the previous release.",
        "serve": "Serve decisions over HTTP.",
        "score": "Decide every row of a file.",
        "backfill": "Load earlier cases into the history that windows read.",
        "lists": "Change and show the lists that rules read.",
    },
    "Monitor and retrain": {
        "outcomes": "Record the outcomes of logged decisions.",
        "live": "Show what the decisions have cost, and what needs attention.",
        "retrain": "Train on new cases, and compare with the live version.",
        "export": "Write the logged cases and their outcomes as a table.",
        "purge": "Delete old decisions, or erase a customer's.",
    },
}


class ByTask(TyperGroup):
    """A program whose help groups its commands by task."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        longest = max(map(len, self.commands))
        for task, commands in TASKS.items():
            with formatter.section(task):
                formatter.write_dl([(name.ljust(longest), text) for name, text in commands.items()])
