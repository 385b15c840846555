"""Erase cases from the history, for `purge`."""

from collections.abc import Sequence

from breakeven.log.history import catalog
from breakeven.log.history.decided import case_of
from breakeven.log.history.store import Store
from breakeven.log.storage.database import in_chunks
from breakeven.log.storage.decision_log import DecisionLog
from breakeven.log.storage.tables import LogRow


def erase_history(
    log: DecisionLog,
    name: str | None,
    *,
    before: float | None = None,
    ids: Sequence[str] = (),
    groups: Sequence[str] = (),
    decisions: Sequence[LogRow] = (),
    dry_run: bool = False,
) -> int:
    """Erase and count the cases of these ids, groups or decisions, or those that arrived `before` a time.

    A backfilled case arrived at its own time. Such a case has no decision, nor has one whose request failed.
    """
    erased = 0
    for model in (model for model in catalog.models_with_history(log) if name in (None, model)):
        store = Store(log, model)
        cases = {store.hasher.case(model, id) for id in ids} | {
            case_of(store, d) for d in decisions if d.model == model
        }
        query = "SELECT id FROM history_cases WHERE model = ? AND"
        scans = [] if before is None else [catalog.scan(log, f"{query} arrival < ?", model, before * 1e6)]
        for part in in_chunks(list(map(store.hasher.group, groups))):
            scans.append(catalog.scan(log, f"{query} group_key IN ({','.join('?' * len(part))})", model, *part))
        with log.reading() as connection:
            cases = {*store.find(connection, list(cases)), *(id for scan in scans for rows in scan for (id,) in rows)}
        erased += len(cases)
        if not dry_run:
            log.database.write_in_turns(in_chunks(sorted(cases)), store.erase, locking=True)
    if (ids or groups) and not dry_run:
        catalog.drop_retired(log)
    return erased
