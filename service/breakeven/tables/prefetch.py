"""Running one stage of a pipeline on its own thread. Polars and the kernels release the GIL as they work."""

from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from functools import partial
from typing import TypeVar

T = TypeVar("T")


def prefetch(items: Generator[T, None, None]) -> Generator[T, None, None]:
    """Yield the same items and errors in order, producing each in a thread while the previous one is being used."""
    take = partial(copy_context().run, lambda: next(items, None))
    with closing(items), ThreadPoolExecutor(1) as thread:
        coming = thread.submit(take)
        while (item := coming.result()) is not None:
            coming = thread.submit(take)
            yield item
