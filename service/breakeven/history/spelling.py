"""Writing windows' values as a request would hold them, for the log and for tables."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from breakeven.compiled import Floats
from breakeven.features.formulas.values import as_text, text_value


class Speller:
    """Turns encoded values back into numbers, times and text.

    History holds only the hashes of text. One that is not among the known `texts` is written as the hash itself.
    """

    def __init__(self, texts: Iterable[Any]) -> None:
        self._texts = {text_value(text): str(text) for text in texts}

    def spell(self, values: Floats, kind: str) -> list[Any]:
        listed = values.tolist()
        if kind == "number":
            return [value if value == value else None for value in listed]
        if kind == "date":
            return [datetime.fromtimestamp(value, UTC).isoformat() if value == value else None for value in listed]
        return [self._texts.get(value) or as_text(value) if value == value else None for value in listed]
