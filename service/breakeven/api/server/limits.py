"""Limits on the work and the memory that one worker holds at once. Past them it refuses: a longer queue helps nobody.

Only the event loop may use these.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from threading import Event
from typing import Any, TypeVar

from breakeven.api.responses import BusyError
from breakeven.api.server.allocator import release_freed_memory
from breakeven.cancellation import abandoned

T = TypeVar("T")

_WORTH_RELEASING = 32 * 2**20


class Capacity:
    """A limit on concurrent requests. `with` takes one slot, or raises `BusyError` if none is free."""

    def __init__(self, limit: int, unit: str) -> None:
        self._free, self._busy_message = limit, _busy_message(limit, unit)

    def __enter__(self) -> None:
        if not self._free:
            raise BusyError(self._busy_message)
        self._free -= 1

    def __exit__(self, *_: object) -> None:
        self._free += 1


class Budget:
    """A limit on the bytes that requests hold in all. Each holds what it takes until its task ends.

    Each must leave free an eighth of what it holds, so large requests can never take the room that small ones need.
    """

    def __init__(self, limit: int, unit: str) -> None:
        self._free, self._busy_message = limit + limit // 8, _busy_message(limit, unit)
        self._held: dict[Any, int] = {}

    def take(self, size: int) -> None:
        """Charge `size` bytes to the current task until it ends, or raise `BusyError` if too few are free."""
        task: Any = asyncio.current_task()
        held = self._held.get(task, 0) + size
        if self._free - size < held // 8:
            raise BusyError(self._busy_message)
        if task not in self._held:
            task.add_done_callback(self._release_bytes_of)
        self._held[task], self._free = held, self._free - size

    def _release_bytes_of(self, task: Any) -> None:
        self._free += (held := self._held.pop(task))
        if held > _WORTH_RELEASING:
            asyncio.get_running_loop().run_in_executor(None, release_freed_memory)


class WorkQueue:
    """Threads for one kind of work, so that no other kind waits behind it."""

    def __init__(self, kind: str, limit: int, threads: int = 1) -> None:
        self._capacity = Capacity(limit, f"{kind} in flight")
        self._threads = ThreadPoolExecutor(threads, kind)
        # Work waits here, since an executor's own queue would keep a cancelled call's body until its turn came.
        self._free_threads = asyncio.Semaphore(threads)

    async def run(self, work: Callable[[], T]) -> T:
        """Run `work` on a thread. If this is cancelled, it never starts, or stops at its next `checkpoint`."""
        context, event = Context(), Event()
        context.run(abandoned.set, event)
        with self._capacity:
            await self._free_threads.acquire()
            running = asyncio.get_running_loop().run_in_executor(self._threads, context.run, work)
            running.add_done_callback(self._on_work_done)
            try:
                return await asyncio.shield(running)
            finally:
                event.set()
                # A failure's traceback holds this frame, so this would keep a long request's data in a cycle.
                del running

    def _on_work_done(self, running: "asyncio.Future[Any]") -> None:
        """Free the thread's slot when its work ends."""
        self._free_threads.release()
        # Marks a failure as seen, in case its caller has gone.
        running.exception()


def _busy_message(limit: int, unit: str) -> str:
    return f"this worker is at its limit of {limit:,} {unit}; try again shortly"
