"""The one way that kernels are compiled, and the array types that they take."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile without fastmath, so that a row's result does not depend on the loop that scored it."""
    compile_ = partial(numba.njit, function, nogil=True, error_model="numpy")
    folder = os.environ.get("NUMBA_CACHE_DIR")
    if folder and Path(folder).is_dir() and not os.access(folder, os.W_OK):
        compiled: Any = compile_()
        compiled._cache = _ReadOnlyCache(function)  # type: ignore[no-untyped-call]
        return cast(F, compiled)
    try:
        return cast(F, compile_(cache=True))
    except RuntimeError:
        # There is nowhere to keep a cache.
        return cast(F, compile_())


class _ReadOnlyCache(caching.FunctionCache):
    """Numba passes over a warm cache that it cannot write to, such as an image's. This reads it where it is."""

    class _Implementation(caching.CompileResultCacheImpl):
        class _Locator(caching.UserProvidedCacheLocator):
            def ensure_cache_path(self) -> None:
                pass

        _locator_classes = [_Locator]  # noqa: RUF012  Numba's own declaration.

    _impl_class = _Implementation

    def save_overload(self, sig: Any, data: Any) -> None:
        pass
