"""Parse JSON within limits. As objects it takes up to forty times its length, so a long body is never parsed whole."""

import json
import secrets
from dataclasses import dataclass
from typing import Any

import numpy as np

from breakeven.compiled import Ints, kernel
from breakeven.errors import InputError, TooLargeError

MAX_DEPTH = 32
# Text of up to this length is parsed whole. In longer text, lists are parsed only in slices, or never.
WHOLE_BYTES = 2**20
# The limits on any text that is parsed whole: one row, or all of a body apart from its rows.
MAX_VALUES, MAX_BYTES = 1_000_000, 16 * 2**20

_SHORT_ITEM, _LONGEST_LIST = 2**20, 100_000
_NO_MARKS = np.empty(0, np.uint32)


@dataclass(frozen=True)
class LongList:
    """A JSON list that is not yet parsed. `marks` are the offsets in `body` of its brackets and separating commas."""

    body: bytes
    marks: Ints

    def __len__(self) -> int:
        return len(self.marks) - 1

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LongList) and self[:] == other[:]

    @property
    def widest(self) -> int:
        """The bytes of its longest item."""
        return int(np.diff(self.marks).max())

    def __getitem__(self, part: slice) -> list[Any]:
        """Parse a slice of the list, whose items must be plain values or lists of one."""
        start, stop, _ = part.indices(len(self))
        text, most = self.slice_as_json(part), max(2 * (stop - start) + 1, 1000)
        if len(text) > most and _scan(text, 0, _NO_MARKS)[2] > most:
            raise InputError("a column must be a list of plain values")
        values: list[Any] = _loads(text)
        self.check_length(values, part)
        return values

    def slice_as_json(self, part: slice) -> bytes:
        start, stop, _ = part.indices(len(self))
        return b"".join((b"[", memoryview(self.body)[self.marks[start] + 1 : self.marks[stop]], b"]"))

    def parse_item(self, index: int) -> Any:
        text = self.body[self.marks[index] + 1 : self.marks[index + 1]]
        return _loads(text) if len(text) <= _SHORT_ITEM else parse_json(text, _LONGEST_LIST, long_lists=1)

    def check_length(self, values: list[Any], part: slice) -> None:
        """Refuse a parsed slice that has too few values: one blank item would otherwise pass for an empty list."""
        if len(values) != len(range(len(self))[part]):
            raise InputError("the body is not JSON: a list has a comma too many")


def parse_json(body: bytes, max_rows: int, *, long_lists: int = 0) -> Any:
    """Parse a body within the limits. NaN and Infinity are accepted, so the validator can name their row and field.

    In a long body, each list at the level `long_lists` is a `LongList`. The outermost lists are at level 1.
    """
    if len(body) <= WHOLE_BYTES or not long_lists:
        check_json_limits(body, max_rows)
        return _loads(body, whole_body=True)
    marks = np.empty(check_json_limits(body, max_rows, long_lists), np.uint32)
    _scan(body, long_lists, marks)
    kinds = np.frombuffer(body, np.uint8)[marks]
    if np.count_nonzero(kinds != ord(",")) > 2 * max_rows + 20_000:
        raise _too_many_values()
    opens, closes = np.flatnonzero(kinds == ord("[")).tolist(), np.flatnonzero(kinds == ord("]")).tolist()
    if len(opens) != len(closes):
        raise InputError("the body is not JSON: a list is not closed")
    # Replace each list with a placeholder {key: index}, and parse the rest. No caller can guess the key.
    key, end = secrets.token_hex(8), 0
    lists: list[LongList | list[Any]] = []
    outline: list[bytes | memoryview] = []
    for first, last in zip(opens, closes, strict=True):
        outline += [memoryview(body)[end : marks[first]], b'{"%b":%d}' % (key.encode(), len(lists))]
        end = int(marks[last]) + 1
        empty = last == first + 1 and not body[marks[first] + 1 : end - 1].strip(b" \t\r\n")
        lists.append([] if empty else LongList(body, marks[first : last + 1]))
    text = b"".join([*outline, memoryview(body)[end:]])
    return _loads(text, object_hook=lambda members: lists[members[key]] if key in members else members)


def check_json_limits(body: bytes, max_rows: int, level: int = 0) -> int:
    """Refuse JSON that is too deep or has a list over `max_rows`. Return how many marks the lists at `level` have."""
    depth, longest, _, marked = _scan(body, level, _NO_MARKS)
    if depth > MAX_DEPTH:
        raise InputError(f"the body is nested more than {MAX_DEPTH} levels deep")
    check_row_count(longest, max_rows)
    return marked


def check_row_count(rows: int, max_rows: int) -> None:
    if rows > max_rows:
        raise TooLargeError(f"a request may hold at most {max_rows:,} rows; send several smaller ones")


def _loads(text: bytes, *, whole_body: bool = False, **options: Any) -> Any:
    """Parse JSON text, or raise an `InputError`, which gives the fault's position if the text is the `whole_body`."""
    if len(text) > MAX_BYTES or (len(text) > MAX_VALUES and _scan(text, 0, _NO_MARKS)[2] > MAX_VALUES):
        raise _too_many_values()
    try:
        return json.loads(text.decode("utf-8-sig"), **options)
    except json.JSONDecodeError as error:
        position = f" at line {error.lineno}, column {error.colno}" * whole_body
        raise InputError(f"the body is not JSON: {error.msg}{position}") from None
    except UnicodeDecodeError as error:
        raise InputError("the body is not UTF-8" + f": see byte {error.start}" * whole_body) from None
    except ValueError:
        raise InputError("the body holds a number too long to be read") from None


def _too_many_values() -> TooLargeError:
    return TooLargeError(
        f"a row, or all that is in a body beside its rows, may hold at most {MAX_VALUES:,} JSON values and "
        f"{MAX_BYTES:,} bytes; leave out what the model does not read"
    )


@kernel
def count_openings(body: bytes) -> int:
    """How many bytes are `[` or `{`, which differ in one bit."""
    count = 0
    data = np.frombuffer(body, np.uint8)
    for index in range(len(data)):
        count += np.uint8(data[index] | 0x20) == 0x7B
    return count


@kernel
def _scan(body: bytes, level: int, marks: Ints) -> tuple[int, int, int, int]:
    """Return (depth, longest list, values, marks at `level`) for JSON text. The marks fill `marks` if it has room."""
    # For each open bracket, the items of its list so far, or 0 for an object.
    items = np.zeros(MAX_DEPTH + 2, np.int64)
    depth = deepest = longest = values = marked = lists = 0
    in_string = escaped = False
    for index, byte in enumerate(np.frombuffer(body, np.uint8)):
        if in_string:
            in_string, escaped = escaped or byte != 0x22, not escaped and byte == 0x5C
            continue
        in_string = byte == 0x22
        opens, closes = byte | 0x20 == 0x7B, byte | 0x20 == 0x7D
        if not (opens or closes or byte == 0x2C):
            continue
        if opens:
            depth += 1
            deepest = max(deepest, depth)
            if depth > MAX_DEPTH:
                break
            items[depth] = byte == 0x5B
            lists += items[depth]
        if lists == level and items[depth]:
            if marked < len(marks):
                marks[marked] = index
            marked += 1
        if closes:
            lists -= items[depth] > 0
            depth = max(depth - 1, 0)
            continue
        values += 1
        if not opens and items[depth]:
            items[depth] += 1
            longest = max(longest, items[depth])
    return deepest, longest, values, marked
