"""The one way that kernels are compiled, and the array types that they take.

This subclasses Numba's cache, which is not public, so pyproject.toml holds Numba to one minor version.
"""

import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast
from zlib import crc32

import numba
import numpy as np
from numba.core import caching
from numba.core.runtime import nrt
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]

F = TypeVar("F", bound=Callable[..., Any])

# What reading an empty or cut cache file raises. Numba does not sync them, so a power cut can leave one.
_DAMAGED = (EOFError, pickle.UnpicklingError)


def kernel(function: F) -> F:
    """Compile without fastmath, so that a row's result does not depend on the loop that scored it."""
    compiled: Any = numba.njit(function, nogil=True, error_model="numpy")
    folder = os.environ.get("NUMBA_CACHE_DIR")
    kind: Any = _ReadOnlyCache if folder and Path(folder).is_dir() and not os.access(folder, os.W_OK) else _Cache
    # Raised where there is nowhere to keep a cache; the kernel is then compiled in each process.
    with suppress(RuntimeError):
        compiled._cache = kind(function)
    return cast(F, compiled)


class _Cache(caching.FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Numba would first import its whole compiler, and SciPy's BLAS. Machine code needs only the allocator."""
        nrt.rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors(), suppress(*_DAMAGED):
            return self._load_overload(sig, target_context)  # type: ignore[no-untyped-call]

    def save_overload(self, sig: Any, data: Any) -> None:
        """Numba writes over damaged code, but reads the index before it adds to it."""
        try:
            super().save_overload(sig, data)  # type: ignore[no-untyped-call]
        except _DAMAGED:
            self.flush()  # type: ignore[no-untyped-call]
            super().save_overload(sig, data)  # type: ignore[no-untyped-call]

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        """Numba notices a change only in a kernel's own file, but its code includes the kernels that it calls."""
        own = super()._index_key(sig, codegen)  # type: ignore[no-untyped-call]
        return own, _fingerprint(Path(self._py_func.__code__.co_filename).parent)


class _ReadOnlyCache(_Cache):
    """Numba passes over a warm cache that it cannot write to, such as an image's. This reads it where it is."""

    class _Implementation(caching.CompileResultCacheImpl):
        class _Locator(caching.UserProvidedCacheLocator):
            def ensure_cache_path(self) -> None:
                pass

        _locator_classes = [_Locator]  # noqa: RUF012  Numba's own declaration.

    _impl_class = _Implementation  # type: ignore[assignment]

    def save_overload(self, sig: Any, data: Any) -> None:
        pass


@cache
def _fingerprint(folder: Path) -> int:
    """Of the modules with kernels. No kernel calls one in another folder."""
    sources = (path.read_bytes() for path in sorted(folder.glob("*.py")))
    return crc32(b"".join(source for source in sources if b"@kernel" in source))
