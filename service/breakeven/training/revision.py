"""A new version with new costs, limits or reason codes, from the stored scores and without refitting."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

import msgspec

from breakeven.decisions.policy import Policy
from breakeven.decisions.scores import Scores
from breakeven.errors import InputError, RowError
from breakeven.model.documents import Document
from breakeven.model.model import Model
from breakeven.model.reason_codes import read_reason_codes
from breakeven.model.terms import Terms, read_costs
from breakeven.registry.catalog import DEFAULT_REGISTRY, Registry
from breakeven.registry.store import Location
from breakeven.registry.versions import ESTIMATOR, publish, read_model


def policy(
    name: str | None = None,
    *,
    registry: Location = DEFAULT_REGISTRY,
    version: int | None = None,
    promote: bool = False,
    no_limits: bool = False,
    reason_codes: Document | None = None,
    data: Any = None,
    test: Any = None,
    **terms: Unpack[Terms],
) -> Model:
    """Publish a stored model under new terms. Costs and limits that are left out stay, unless `no_limits`.

    `data` (and `test`, if one was used) is the training table, needed only for a cost on a new column.
    """
    if not no_limits and reason_codes is None and all(value is None for value in terms.values()):
        raise InputError(
            "give something to change: a cost, --costs, a limit, --threshold, --no-limits or --reason-codes"
        )
    catalog = Registry(registry)
    model = read_model(catalog, catalog.resolve(name), version)
    manifest = catalog.manifest(model.name, model.version)
    if data is not None:
        model = _with_cost_columns(model, data, test, terms)
    if no_limits:
        model = replace(model, policy=Policy(model.policy.costs))
    record = {**model.training, "revised_from": model.version}
    if reason_codes is not None:
        columns = [column["name"] for column in record["columns"]]
        record["reason_codes"] = read_reason_codes(reason_codes, model.schema, columns)
    estimator = catalog.file(manifest, ESTIMATOR) if ESTIMATOR in manifest["files"] else None
    try:
        revised = replace(model.with_policy(**terms), training=record)
        return publish(revised, catalog, estimator=estimator, promote=promote)
    except RowError as error:
        raise InputError(error.of_stored_rows()) from None


def _with_cost_columns(model: Model, data: Any, test: Any, terms: Mapping[str, Any]) -> Model:
    from breakeven.tables import ReadOptions, Table, read_table
    from breakeven.training.labelled import check_cost_columns, number_column

    record = model.training
    reading = msgspec.convert(record["reading"], ReadOptions)
    others = [column["name"] for column in record["columns"] if column["use"] != "feature"]

    def reopen(source: Any, stored: Mapping[str, Any], option: str) -> Table:
        if source is None:
            raise InputError(f"give {option} too: this version was tested on a file of its own")
        table = read_table(source, reading, expect=[record["roles"]["target"]], unused=others)
        if table.digest != stored["sha256"]:
            raise InputError(f"{option} is not the table that this version was made from: its hash differs")
        return table

    table = reopen(data, record["data"], "--data")
    test_table = reopen(test, record["test_data"], "--test") if record["test_data"] else table
    names = read_costs(terms, model.classes, table.find, model.policy.costs).columns
    check_cost_columns(names, table.find(record["roles"]["target"], "--target"))

    def extended(scores: Scores, source: Table) -> Scores:
        added = {name: number_column(source, name, "the cost column")[scores.positions] for name in names}
        return replace(scores, columns={**scores.columns, **added})

    return replace(model, out_of_fold=extended(model.out_of_fold, table), test=extended(model.test, test_table))
