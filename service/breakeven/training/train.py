"""The training job: read, fit, publish."""

from dataclasses import replace
from typing import Any, Unpack

from breakeven.datasets.card_file import bound_to_card, with_card
from breakeven.datasets.dataset import read_dataset, read_given
from breakeven.datasets.formulas import with_formulas
from breakeven.errors import InputError, option
from breakeven.model.model import Model
from breakeven.options.keywords import TrainOptions
from breakeven.options.signatures import expand_options
from breakeven.options.spec import Spec
from breakeven.registry.catalog import DEFAULT_REGISTRY
from breakeven.registry.store import Location
from breakeven.registry.versions import Destination
from breakeven.tables import Table
from breakeven.training.estimator_file import with_policy
from breakeven.training.fit import fit
from breakeven.training.search import Search
from breakeven.training.selection import Progress
from breakeven.training.window_search import with_useful_windows


@expand_options
def train(
    data: Any,
    *,
    test: Any = None,
    earlier: Any = None,
    name: str | None = None,
    registry: Location | None = DEFAULT_REGISTRY,
    promote: bool = False,
    force: bool = False,
    progress: Progress = lambda step, done, total: None,
    **options: Unpack[TrainOptions],
) -> Model:
    """Train on a file or a frame, and publish the version unless `registry` is None.

    `test` is a table to test on, in place of a share of `data`. `name` is by default the file's stem. `promote` makes
    the version live, as a name's first always is, and `force` does so though it breaks callers or drops a control.
    `earlier` is a table whose rows serve only as history, for windows.
    `progress` is called with a step's name, how much of it is done, and out of how much.
    """
    spec, destination = Spec.of("train", **with_card(options)), Destination(name, registry, promote, force)
    progress("Reading the table", 0, 1)
    given, history, search = read_given(data, spec), [] if earlier is None else [earlier], Search(progress)
    if spec.history and spec.card is None:
        given, spec = with_useful_windows(given, spec, history, progress, all_rows=test is not None)
    table = with_formulas(given, spec, history)
    if history and table.history_start is None:
        raise InputError(f"{option('earlier')} is for windows, but none is computed here; leave it out")
    spec = bound_to_card(spec, table)
    model = fit(table, spec, search, None if test is None else _read_test(test, spec, table, history))
    return destination.publish(model, with_policy(search.estimator.to_joblib, model))


def _read_test(test: Any, spec: Spec, training: Table, history: list[Any]) -> Table:
    """Read the test table, giving each column its meaning in training, whatever the test rows suggest."""
    categories = [column for column, kind in training.kinds.items() if kind == "category"]
    try:
        reading = replace(spec.reading, categorical=tuple(name for name in categories if name in training.derived))
        options, earlier = replace(spec, reading=reading), [*history, training]
        return read_dataset(test, options, codes=categories, precedent=training.precedent, earlier=earlier)
    except InputError as error:
        raise InputError(f"{option('test')}: {error}") from None
