"""Delete decisions, with their outcomes and stored answers: the old ones, or all those of a case or a customer."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from os import PathLike, fspath
from typing import NotRequired, TypedDict

from msgspec.json import decode

from breakeven.errors import InputError, NotFoundError, option
from breakeven.features.text import level_key
from breakeven.features.values import as_identifier
from breakeven.log.periods import read_moment, written
from breakeven.log.storage.decision_log import DecisionLog, Stored
from breakeven.registry.catalog import DEFAULT_REGISTRY, Registry
from breakeven.registry.store import Location

Ids = str | int | Sequence[str | int]


class Purged(TypedDict):
    """Numbers of decisions. Those `without_group` stay, and only their ids can tell whose they are."""

    deleted: int
    would_delete: NotRequired[int]
    before: NotRequired[str]
    without_group: NotRequired[int]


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
    """Delete decisions while servers run. Give one of `before`, `id` and `group`.

    The last two erase: they leave no copy in SQLite's files, and wait for open readers to end. `vacuum` also rewrites
    the file, which makes it smaller but stops decisions meanwhile.
    """
    ids, groups = _texts(id, "id"), _texts(group, "group")
    if (before is not None) + bool(ids) + bool(groups) != 1:
        raise InputError(f"give exactly one of {option('before')}, {option('id')} and {option('group')}")
    moment = None if before is None else read_moment(before, option("before"))
    if moment is not None and moment > time.time():
        raise InputError(f"{option('before', written(moment))} is in the future, so it would delete every decision")
    with closing(DecisionLog(fspath(log))) as decisions:
        if name is not None and name not in (models := decisions.models()):
            held = f"those of: {', '.join(models)}" if models else "none at all"
            raise NotFoundError(f"{option('name', name)} has no decision in the log, which holds {held}")
        if moment is not None:
            result = _counted(decisions.purge(moment, name, dry_run=dry_run), dry_run) | {"before": written(moment)}
        else:
            result = _erase(decisions, ids, groups, name, registry, dry_run=dry_run)
        if not dry_run and (vacuum or moment is None):
            decisions.scrub(vacuum=vacuum)
        return result


def _erase(
    log: DecisionLog, ids: list[str], groups: list[str], name: str | None, registry: Location, *, dry_run: bool
) -> Purged:
    found = _of_groups(log, groups, Registry(registry)) if groups else log.matching("caller_id", ids)
    erased = [*{row.decision_id: row for row in found if name in (None, row.model)}.values()]
    result = _counted(len(erased), dry_run)
    if groups:
        result["without_group"] = log.count_ungrouped(name) - sum(row.group_value is None for row in erased)
    if not dry_run:
        log.erase(erased)
    return result


def _of_groups(log: DecisionLog, groups: list[str], registry: Registry) -> Iterator[Stored]:
    """The decisions of these customers, however their group was spelled: values match as they do in training.

    One that was logged with no group counts if the group is among its inputs, or if it shares an id with one that
    counts. The latter come first, so that an erasure that was interrupted can still find them.
    """
    keys = set(map(level_key, groups))
    found = [*log.matching("group_value", [group for group in log.groups() if level_key(group) in keys])]
    for model in set(registry.names()) & set(log.models()):
        for column in _group_columns(registry, model):
            found += (row for row in log.ungrouped(model, column) if _group_key(row, column) in keys)
    cases = {(row.model, row.caller_id) for row in found if row.caller_id is not None}
    found_ids = {row.decision_id for row in found}
    for row in log.matching("caller_id", [*{caller_id for _, caller_id in cases}]):
        if row.group_value is None and (row.model, row.caller_id) in cases and row.decision_id not in found_ids:
            yield row
    yield from found


def _group_columns(registry: Registry, model: str) -> set[str]:
    """Of any version. Another may have been sent the same column as a feature."""
    records = (registry.manifest(model, version).training for version in registry.versions(model))
    return {column.name for record in records if record.spec.group and (column := record.column(record.spec.group))}


def _group_key(row: Stored, column: str) -> str | None:
    return None if (value := decode(row.inputs).get(column)) is None else level_key(value)


def _texts(given: Ids, name: str) -> list[str]:
    values = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    try:
        return [str(own) for own in map(as_identifier, values) if own is not None]
    except ValueError as error:
        raise InputError(f"{option(name)} {error}") from None


def _counted(count: int, dry_run: bool) -> Purged:
    return {"deleted": 0, "would_delete": count} if dry_run else {"deleted": count}
