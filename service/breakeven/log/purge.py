"""Delete decisions, with their outcomes and stored answers: the old ones, or all those of a case or a customer."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from os import PathLike, fspath
from typing import NotRequired, TypedDict

from msgspec.json import decode

from breakeven.errors import InputError, NotFoundError, option
from breakeven.features.text import level_key
from breakeven.features.values import as_identifier
from breakeven.log.history.catalog import models_with_history
from breakeven.log.history.erasure import erase_history
from breakeven.log.periods import format_moment, read_moment
from breakeven.log.storage.decision_log import DecisionLog
from breakeven.log.storage.tables import LogRow
from breakeven.registry.catalog import DEFAULT_REGISTRY, Registry
from breakeven.registry.store import Location
from breakeven.registry.versions import load

Ids = str | int | Sequence[str | int]


class Purged(TypedDict):
    """Counts of the decisions that a purge deleted. Those `without_group` stay, and can be erased only by id.

    `history` counts the cases that leave the history too, if any do. `remarks` name each live version whose features
    still read that far back.
    """

    deleted: int
    would_delete: NotRequired[int]
    before: NotRequired[str]
    without_group: NotRequired[int]
    history: NotRequired[int]
    remarks: NotRequired[list[str]]


def purge(
    log: str | PathLike[str],
    *,
    before: str | None = None,
    id: Ids = (),
    group: Ids = (),
    name: str | None = None,
    dry_run: bool = False,
    vacuum: bool = False,
    registry: Location = DEFAULT_REGISTRY,
) -> Purged:
    """Delete decisions while servers run. Give one of `before`, `id` and `group`; `name` limits it to one model.

    Deleting by `id` or `group` is an erasure: it leaves no copy in SQLite's files, and waits for open readers to end.
    `vacuum` also rewrites the file, which makes it smaller but stops decisions meanwhile.
    """
    ids, groups = _ids_as_text(id, "id"), _ids_as_text(group, "group")
    if (before is not None) + bool(ids) + bool(groups) != 1:
        raise InputError(f"give exactly one of {option('before')}, {option('id')} and {option('group')}")
    moment = None if before is None else read_moment(before, option("before"))
    if moment is not None and moment > time.time():
        raise InputError(
            f"{option('before', format_moment(moment))} is in the future, so it would delete every decision"
        )
    with closing(DecisionLog(fspath(log))) as decisions:
        if name is not None and name not in (models := sorted({*decisions.models(), *models_with_history(decisions)})):
            held = f"those of: {', '.join(models)}" if models else "none at all"
            raise NotFoundError(f"{option('name', name)} has no decision in the log, which holds {held}")
        if moment is not None:
            cases = erase_history(decisions, name, before=moment, dry_run=dry_run)
            result = _purge_result(decisions.purge(moment, name, dry_run=dry_run), cases, dry_run)
            result["before"] = format_moment(moment)
            if cases and (remarks := list(_shortened_windows(decisions, name, moment, Registry(registry)))):
                result["remarks"] = remarks
        else:
            result = _erase_ids_or_groups(decisions, ids, groups, name, registry, dry_run=dry_run)
        if not dry_run and (vacuum or moment is None):
            decisions.scrub(vacuum=vacuum)
        return result


def _shortened_windows(log: DecisionLog, name: str | None, before: float, registry: Registry) -> Iterator[str]:
    """Yield a remark for each live version whose features' windows reach back past `before`."""
    for model in sorted(set(models_with_history(log)).intersection(registry.names())):
        fetched = load(model, registry=registry.store.location).fetched if name in (None, model) else None
        if fetched and before > time.time() - fetched.feature_reach:
            days = math.ceil(fetched.feature_reach / 86_400)
            yield (
                f"the features of {model} read the last {days}d of cases, so without these its decisions are worse "
                f"than its test figures say. Keep at least {option('before', f'{days}d')}; `breakeven backfill` loads "
                "cases again"
            )


def _erase_ids_or_groups(
    log: DecisionLog, ids: list[str], groups: list[str], name: str | None, registry: Location, *, dry_run: bool
) -> Purged:
    matches = _decisions_of_groups(log, groups, Registry(registry)) if groups else log.matching("caller_id", ids)
    erased = [*{row.decision_id: row for row in matches if name in (None, row.model)}.values()]
    cases = erase_history(log, name, ids=ids, groups=groups, decisions=erased, dry_run=dry_run)
    result = _purge_result(len(erased), cases, dry_run)
    if groups:
        result["without_group"] = log.count_ungrouped(name) - sum(row.group_value is None for row in erased)
    if not dry_run:
        log.erase(erased)
        # A server that was filling a new window may have entered some again before their decisions went.
        erase_history(log, name, decisions=erased)
    return result


def _decisions_of_groups(log: DecisionLog, groups: list[str], registry: Registry) -> Iterator[LogRow]:
    """Yield the decisions of these customers. Group values match as they do in training, whatever their spelling."""
    keys = set(map(level_key, groups))
    matches = [*log.matching("group_value", [group for group in log.groups() if level_key(group) in keys])]
    # A decision logged with no group may have it among its inputs, or share an id with one that matches.
    for model in set(registry.names()) & set(log.models()):
        for column in _group_columns(registry, model):
            matches += (row for row in log.ungrouped(model, column) if _group_key_in_inputs(row, column) in keys)
    cases = {(row.model, row.caller_id) for row in matches if row.caller_id is not None}
    matched_ids = {row.decision_id for row in matches}
    # Those matched by id come first, so that an interrupted erasure can still find them.
    for row in log.matching("caller_id", [*{caller_id for _, caller_id in cases}]):
        if row.group_value is None and (row.model, row.caller_id) in cases and row.decision_id not in matched_ids:
            yield row
    yield from matches


def _group_columns(registry: Registry, model: str) -> set[str]:
    """Return the `--group` columns of all the model's versions. Another version may have logged one as a feature."""
    records = (registry.manifest(model, version).training for version in registry.versions(model))
    return {column.name for record in records if record.spec.group and (column := record.column(record.spec.group))}


def _group_key_in_inputs(row: LogRow, column: str) -> str | None:
    return None if (value := decode(row.inputs).get(column)) is None else level_key(value)


def _ids_as_text(ids: Ids, name: str) -> list[str]:
    values = ids if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]
    try:
        return [str(identifier) for identifier in map(as_identifier, values) if identifier is not None]
    except ValueError as error:
        raise InputError(f"{option(name)} {error}") from None


def _purge_result(count: int, cases: int, dry_run: bool) -> Purged:
    result: Purged = {"deleted": 0, "would_delete": count} if dry_run else {"deleted": count}
    return {**result, "history": cases} if cases else result
