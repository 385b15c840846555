"""One stage of a pipeline on a thread of its own. Polars and the kernels let go of the interpreter as they work."""

from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from functools import partial
from typing import TypeVar

T = TypeVar("T")


def prefetch(items: Generator[T, None, None]) -> Generator[T, None, None]:
    """The same items and errors in the same order, each made while the one before is being used."""
    take = partial(copy_context().run, lambda: next(items, None))
    with closing(items), ThreadPoolExecutor(1) as thread:
        coming = thread.submit(take)
        while (item := coming.result()) is not None:
            coming = thread.submit(take)
            yield item
