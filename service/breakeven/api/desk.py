"""The one way that a request for decisions is answered, whatever its protocol."""

from asyncio import get_running_loop
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from breakeven.api.shelf import Served
from breakeven.features.encoder import Batch
from breakeven.model.model import Decisions

# A body up to this size is scored in less time than handing it to a thread would take.
INLINE_BYTES = 16_384

T = TypeVar("T")
Present = Callable[[Batch, Decisions, dict[str, list[Any]]], T]


class Desk:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(2, "score")

    async def answer(
        self, served: Served, read: Callable[[], Batch], present: Present[T], *, size: int, reasons: int = 0
    ) -> T:
        """Admit, decide, log and count. Send nothing of the result before this returns it.

        `size` is the body's, in bytes. `read` and `present` may run in another thread. `present` gets the fields of
        `Model.columns`, and `decision_id` when the log is on. A refusal is a `BreakevenError`.
        """
        if size <= INLINE_BYTES and not reasons:
            return self._decide(served, read, present, reasons)
        return await get_running_loop().run_in_executor(self._threads, self._decide, served, read, present, reasons)

    def _decide(self, served: Served, read: Callable[[], Batch], present: Present[T], reasons: int) -> T:
        model, batch = served.model, read()
        decisions = model.decide(batch)
        return present(batch, decisions, model.columns(batch, decisions, reasons))
