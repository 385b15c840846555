"""A model's windows, and their compiled form for the kernel."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from zlib import crc32

import numpy as np
from msgspec.json import encode

from breakeven.compiled import Floats, Ints
from breakeven.features.formulas.program import Compiler, compile_formulas
from breakeven.features.formulas.syntax import Formula, Window, parse
from breakeven.features.formulas.values import text_value
from breakeven.features.labels import Label
from breakeven.features.schema import Schema
from breakeven.features.text import fold
from breakeven.history.kernel import FUNCTIONS, TIME, aggregate
from breakeven.options.spec import Spec

# An entry's outcome if it has none but was approved, so that `--assume` applies.
APPROVED = math.inf
# Its outcome if it has none, and the caller has said that it did not go ahead. Otherwise it is NaN.
STOPPED = -math.inf

Key = tuple[Formula, ...]

_NO_SUMMARIES = np.empty(0, np.int64), np.empty((0, 0, 6))


@dataclass(frozen=True)
class Windows:
    """Windows by the names of their values, with all that computing them needs.

    The windows and `where` are written in raw columns, which `schema` describes. `spec` names the time, id and target
    columns as the table did.
    """

    by_name: Mapping[str, Window]
    schema: Schema
    spec: Spec
    where: Formula | None = None

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for window in self.by_name.values() for name in window.columns))

    @property
    def reads_outcomes(self) -> bool:
        return self.spec.target in self.columns

    @cached_property
    def by_key(self) -> dict[Key, dict[str, Window]]:
        groups: dict[Key, dict[str, Window]] = {}
        for name, window in self.by_name.items():
            groups.setdefault(window.by, {})[name] = window
        return groups

    def delay(self, window: Window) -> float:
        """How many seconds before a case the window ends."""
        return self.spec.delay.total_seconds() if self.spec.target in window.columns else 0.0

    def reach(self, windows: Iterable[Window]) -> float:
        """How many seconds before a case the earliest of these windows starts."""
        return max((self.delay(window) + window.seconds for window in windows), default=0.0)

    def checksums(self) -> list[str]:
        """A short text for each window, which changes with its name or its meaning. Exports store these."""
        checksums = []
        for name, window in self.by_name.items():
            formula = replace(window, over="").spelled().lower().replace(" ", "")
            checksums.append(f"w{crc32(encode((fold(name), formula, window.seconds, self.delay(window)))):08x}")
        return checksums

    def were_exported(self, cells: Iterable[str | None]) -> bool:
        """Whether each of these cells of an export's column of checksums lists all the windows."""
        return all(set(cell.split()).issuperset(self.checksums()) for cell in set(cells) if cell)

    def outcomes(self, labels: Floats) -> Floats:
        """Replace each encoded label with the first label of its class, as the log does, or NaN if it is in neither."""
        spec, outcomes = self.spec, np.full(len(labels), np.nan) if self.spec.negative else labels.copy()
        for of_class in filter(None, (spec.negative, spec.positive)):
            outcomes[np.isin(labels, list(map(text_value, of_class)))] = text_value(of_class[0])
        return outcomes

    def outcome(self, label: Label | None) -> float:
        return math.nan if label is None else float(self.outcomes(np.array([text_value(label)]))[0])


class KeyWindows:
    """Windows that share a key, compiled for entries that hold these `columns` after the kernel's own three."""

    def __init__(self, windows: Windows, chosen: Sequence[Window], columns: Sequence[str]) -> None:
        own = ["\0case", "\0time", "\0arrival"]
        compiler, target = Compiler([*own, *columns]), windows.spec.target
        if target in columns:
            assumed = windows.outcome(windows.spec.assume)
            known = compiler.replace_codes(compiler.column(target), [STOPPED])
            compiler.define(target, compiler.replace_codes(known, [APPROVED], assumed))
        values = list(dict.fromkeys([None, *(window.value for window in chosen)]))
        registers = [compiler.formula(value) if value else compiler.column(own[TIME]) for value in values]
        self.values = compiler.program(registers).run
        self.functions = np.array([(FUNCTIONS.index(w.function), values.index(w.value)) for w in chosen], np.int64)
        self.ages = np.array([(windows.delay(window), windows.reach([window])) for window in chosen])
        # Any arithmetic corrects binary rounding, so that amounts of 0.1 and 0.2 add up to 0.3 here too.
        names = [f"w{index}" for index in range(len(chosen))]
        texts = (name + " * 1" * (w.function in ("sum", "mean")) for name, w in zip(names, chosen, strict=True))
        self._rounded = compile_formulas(map(parse, texts), names).run

    def read(
        self,
        entries: Floats,
        arranged: tuple[Ints, Ints, Ints],
        read_at: Floats,
        summaries: tuple[Ints, Floats] = _NO_SUMMARIES,
        horizon: float = -math.inf,
    ) -> Floats:
        """Evaluate the windows of the last entries, one for each time in `read_at`. See `kernel.aggregate`."""
        values = self.values(entries)
        return self._rounded(aggregate(values, *arranged, read_at, *summaries, self.functions, self.ages, horizon))
