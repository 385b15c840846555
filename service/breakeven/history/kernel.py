"""The kernel that evaluates windows, for a table's rows and a server's requests alike.

It reads a matrix of entries, which starts with the columns `CASE`, `TIME` and `ARRIVAL`. The stored entries come
first, and then the new ones in order of arrival. Each new entry removes the earlier one of its case, reads its
windows, and only then is added.

A key's entries are the leaves of a segment tree, in order of time, so each of those steps takes logarithmic time.
A node is a `Summary`. Its sum is kept in two floats, which makes it exact, and so the same in whatever order it was
added up. A leaf can also be the summary of many entries that were not loaded.
"""

import math

import numpy as np

from breakeven.compiled import Bools, Floats, Ints, kernel

CASE, TIME, ARRIVAL = range(3)
FUNCTIONS = ("count", "seconds_since_last", "sum", "mean", "min", "max", "last", "distinct")
_COUNT, _SECONDS_SINCE_LAST, _SUM, _MEAN, _MIN, _MAX, _LAST, DISTINCT = range(8)
# `distinct` looks at this many of a window's latest cases, since it cannot be put together from summaries.
DISTINCT_CASES = 1000
_DISTINCT_SLOTS = 2048

# Of the values that are not missing: their number, sum, the sum's rounding error, least, greatest and last.
Summary = tuple[float, float, float, float, float, float]
_EMPTY = (0.0, 0.0, 0.0, math.inf, -math.inf, math.nan)


@kernel
def arrange(entries: Floats, keys: Ints, key_count: int, stored: int) -> tuple[Ints, Ints, Ints]:
    """Sort entries by key, time and arrival, leaving out those whose key is -1, after linking each case's entries.

    Returns the sorted indices, where each key starts among them, and for each entry the one that replaces it, or the
    number of entries. A replacement is given the time and arrival of its case, in place.
    """
    replaced_by, starts = _link_cases(entries, stored), np.zeros(key_count + 2, np.int64)
    for key in keys:
        if key >= 0:
            starts[key + 2] += 1
    for index in range(1, len(starts)):
        starts[index] += starts[index - 1]
    order = np.empty(starts[-1], np.int64)
    for entry in range(len(keys)):
        if keys[entry] >= 0:
            order[starts[keys[entry] + 1]] = entry
            starts[keys[entry] + 1] += 1
    for index in range(key_count):
        _sort_in_time(entries, order[starts[index] : starts[index + 1]])
    return order, starts[:-1], replaced_by


@kernel
def _link_cases(entries: Floats, stored: int) -> Ints:
    """Find the entry that replaces each, and pass each case's time and arrival on to its later entries."""
    total, size = len(entries), 4 << int(math.log2(len(entries) - stored + 1))
    replaced_by, latest = np.full(total, total), np.full(size, -1)
    cases, marks = np.empty(size), np.zeros(size, np.int64)
    for entry in range(stored, total):
        free = _probe(cases, marks, 1, entries[entry, CASE])
        cases[free], marks[free] = entries[entry, CASE], 1
    for entry in range(total):
        slot = _probe(cases, marks, 1, entries[entry, CASE])
        before = latest[slot]
        if before >= 0:
            replaced_by[before] = entry
            entries[entry, TIME], entries[entry, ARRIVAL] = entries[before, TIME], entries[before, ARRIVAL]
        if marks[slot]:
            latest[slot] = entry
    return replaced_by


@kernel
def _sort_in_time(entries: Floats, indices: Ints) -> None:
    """Sort indices in place by their entries' time and arrival. They are usually in that order already."""
    for i in range(1, len(indices)):
        a, b = indices[i - 1], indices[i]
        if (entries[a, TIME], entries[a, ARRIVAL]) > (entries[b, TIME], entries[b, ARRIVAL]):
            for column in (ARRIVAL, TIME):
                before = indices.copy()
                for position, source in enumerate(np.argsort(entries[:, column][before], kind="mergesort")):
                    indices[position] = before[source]
            return


@kernel
def _probe(values: Floats, marks: Ints, mark: int, value: float) -> int:
    """Find a value's slot in an open-addressed set, or the free one where it belongs. Used slots hold `mark`."""
    bits = np.float64(value + 0.0).view(np.uint64)
    mixed = (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    slot = int(np.int64(mixed >> np.uint64(33))) & (len(values) - 1)
    while marks[slot] == mark and values[slot] != value:
        slot = (slot + 1) & (len(values) - 1)
    return slot


@kernel
def aggregate(
    values: Floats,  # Entries by the windows' values, of which the first is the time.
    order: Ints,
    starts: Ints,
    replaced_by: Ints,
    read_at: Floats,  # The time at which each new entry's windows end.
    summarised: Ints,  # The stored entries that stand for many, in rising order.
    summaries: Floats,  # For each of those, a `Summary` of each value.
    windows: Ints,  # Each window's function, and its column in `values`.
    ages: Floats,  # How long before `read_at` each window ends and starts.
    horizon: float,  # Entries up to this time have expired.
) -> Floats:
    """Return each new entry's windows, which are NaN if it has no key. `arrange` gives the three arrays of indices."""
    stored, longest = len(values) - len(read_at), 0
    for key in range(len(starts) - 1):
        longest = max(longest, starts[key + 1] - starts[key])
    results = np.full((len(read_at), len(windows)), np.nan)
    tree, times, present = np.empty((2 * longest, 6)), np.empty(longest), np.empty(longest, np.bool_)
    steps, seen, marks, mark = np.empty(2 * longest, np.int64), np.empty(_DISTINCT_SLOTS), np.zeros(0, np.int64), 0
    for key in range(len(starts) - 1):
        members = order[starts[key] : starts[key + 1]]
        size, count = len(members), 0
        # Each step is packed as moment * size + leaf, so that sorting orders the steps. At moment 2e, entry e removes
        # the entry that it replaces. At moment 2e + 1, it reads its windows and is added.
        for leaf, entry in enumerate(members):
            times[leaf] = values[entry, 0]
            if entry >= stored:
                steps[count], count = (2 * entry + 1) * size + leaf, count + 1
            if replaced_by[entry] < len(values):
                steps[count], count = 2 * replaced_by[entry] * size + leaf, count + 1
        steps[:count].sort()
        for column in range(values.shape[1] if count else 0):
            for leaf, entry in enumerate(members):
                present[leaf] = entry < stored
                _put(tree, size + leaf, _of_one(values[entry, column]) if entry < stored else _EMPTY)
                index = np.searchsorted(summarised, entry) if len(summarised) else 0
                if index < len(summarised) and summarised[index] == entry:
                    _put(tree, size + leaf, _get(summaries[index], column))
            for node in range(size - 1, 0, -1):
                _put(tree, node, _merge(_get(tree, 2 * node), _get(tree, 2 * node + 1)))

            for step in steps[:count]:
                moment, leaf = divmod(step, size)
                entry, adding = members[leaf], moment % 2 == 1
                span, summary, first, end = (-1.0, -1.0), _EMPTY, 0, 0
                for window in range(len(windows) if adding else 0):
                    if windows[window, 1] != column:
                        continue
                    now = read_at[entry - stored]
                    if span != (ages[window, 0], ages[window, 1]):
                        span = ages[window, 0], ages[window, 1]
                        first = _first_after(times, size, max(now - span[1], horizon))
                        end = _first_after(times, size, now - span[0])
                        summary = _over(tree, size + first, size + end)
                    result = _result(windows[window, 0], summary, now)
                    if windows[window, 0] == DISTINCT and result > 1:
                        marks, mark = marks if mark else np.zeros(_DISTINCT_SLOTS, np.int64), mark + 1
                        result = _distinct(tree[size + first : size + end], present[first:end], seen, marks, mark)
                    results[entry - stored, window] = result
                present[leaf], node = adding, size + leaf
                _put(tree, node, _of_one(values[entry, column]) if adding else _EMPTY)
                while node := node // 2:
                    _put(tree, node, _merge(_get(tree, 2 * node), _get(tree, 2 * node + 1)))
    return results


@kernel
def surviving(entries: Floats, order: Ints, starts: Ints, replaced_by: Ints, horizon: float) -> tuple[Floats, Ints]:
    """Return the sorted entries to store, and where each key starts among them. A `CASE` below 0 marks a summary."""
    kept, bounds, count = np.empty((len(order), entries.shape[1])), np.zeros(len(starts), np.int64), 0
    for key in range(len(starts) - 1):
        for entry in order[starts[key] : starts[key + 1]]:
            if replaced_by[entry] == len(entries) and entries[entry, TIME] > horizon and entries[entry, CASE] >= 0:
                for column in range(entries.shape[1]):
                    kept[count, column] = entries[entry, column]
                count += 1
        bounds[key + 1] = count
    return kept, bounds


@kernel
def summarise(values: Floats, ends: Ints) -> Floats:
    """Return a `Summary` of each column, for each of the consecutive runs of rows that stop at `ends`."""
    summaries = np.empty((len(ends), values.shape[1], 6))
    for run, end in enumerate(ends):
        for column in range(values.shape[1]):
            summary = _EMPTY
            for row in range(ends[run - 1] if run else 0, end):
                summary = _merge(summary, _of_one(values[row, column]))
            _put(summaries[run], column, summary)
    return summaries


@kernel
def combine(summaries: Floats) -> Floats:
    """Merge consecutive runs' summaries, as `summarise` gives them, into one `Summary` of each column."""
    combined = np.empty(summaries.shape[1:])
    for column in range(len(combined)):
        summary = _EMPTY
        for run in range(len(summaries)):
            summary = _merge(summary, _get(summaries[run], column))
        _put(combined, column, summary)
    return combined


@kernel
def _result(function: int, summary: Summary, now: float) -> float:
    count, total, _, least, greatest, last = summary
    if function in (_COUNT, DISTINCT, _SUM):
        return total if function == _SUM else count
    if not count:
        return math.nan
    if function == _SECONDS_SINCE_LAST:
        return float(np.rint((now - greatest) * 1e6) / 1e6)
    return total / count if function == _MEAN else least if function == _MIN else greatest if function == _MAX else last


@kernel
def _distinct(leaves: Floats, present: Bools, seen: Floats, marks: Ints, mark: int) -> float:
    """Count the different values in the latest `DISTINCT_CASES` leaves that are present. `mark` must be a new one."""
    found, left = 0, DISTINCT_CASES
    for leaf in range(len(leaves) - 1, -1, -1):
        if leaves[leaf, 0]:
            slot = _probe(seen, marks, mark, leaves[leaf, 5])
            found += marks[slot] != mark
            seen[slot], marks[slot] = leaves[leaf, 5], mark
        if not (left := left - present[leaf]):
            break
    return float(found)


@kernel
def _first_after(times: Floats, size: int, time: float) -> int:
    low, high = 0, size
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if times[np.uint64(middle)] <= time else (low, middle)
    return low


@kernel
def _over(tree: Floats, first: int, end: int) -> Summary:
    """Summarise the nodes from `first` up to `end`, which are leaves."""
    left = right = _EMPTY
    while first < end:
        if first & 1:
            left = _merge(left, _get(tree, first))
        if end & 1:
            right = _merge(_get(tree, end - 1), right)
        first, end = (first + 1) >> 1, end >> 1
    return _merge(left, right)


@kernel
def _merge(a: Summary, b: Summary) -> Summary:
    """Summarise `a` followed by `b`. The sum's error is found as in Knuth's TwoSum."""
    rough = a[1] + b[1]
    part = rough - a[1]
    error = (a[1] - (rough - part)) + (b[1] - part) + (a[2] + b[2])
    total = rough + error
    return a[0] + b[0], total, error - (total - rough), min(a[3], b[3]), max(a[4], b[4]), b[5] if b[0] else a[5]


@kernel
def _of_one(value: float) -> Summary:
    return _EMPTY if math.isnan(value) else (1.0, value, 0.0, value, value, value)


@kernel
def _get(rows: Floats, index: int) -> Summary:
    i = np.uint64(index)
    return rows[i, 0], rows[i, 1], rows[i, 2], rows[i, 3], rows[i, 4], rows[i, 5]


@kernel
def _put(rows: Floats, index: int, summary: Summary) -> None:
    i = np.uint64(index)
    rows[i, 0], rows[i, 1], rows[i, 2], rows[i, 3], rows[i, 4], rows[i, 5] = summary
