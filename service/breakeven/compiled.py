"""The `kernel` decorator, which compiles numeric loops with Numba, and the array types that they take.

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

# What reading an empty or truncated cache file raises. Numba does not sync them, so a power cut can leave one.
_DAMAGED = (EOFError, pickle.UnpicklingError)


def kernel(function: F) -> F:
    """Compile a function with Numba and cache it. Fastmath is off, so a row's result is the same in any batch."""
    compiled: Any = numba.njit(function, nogil=True, error_model="numpy")
    folder = os.environ.get("NUMBA_CACHE_DIR")
    kind: Any = _ReadOnlyCache if folder and Path(folder).is_dir() and not os.access(folder, os.W_OK) else _Cache
    # Raised where there is nowhere to keep a cache; the kernel is then compiled in each process.
    with suppress(RuntimeError):
        compiled._cache = kind(function)
    return cast(F, compiled)


class _Cache(caching.FunctionCache):
    """Numba's disk cache, changed to load faster, survive damaged files and notice changes in called kernels."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Load cached code, setting up only the allocator. Numba would import its whole compiler and SciPy's BLAS."""
        nrt.rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors(), suppress(*_DAMAGED):
            return self._load_overload(sig, target_context)  # type: ignore[no-untyped-call]

    def save_overload(self, sig: Any, data: Any) -> None:
        """Save compiled code, resetting a damaged index first. Numba overwrites damaged code, but not an index."""
        try:
            super().save_overload(sig, data)  # type: ignore[no-untyped-call]
        except _DAMAGED:
            self.flush()  # type: ignore[no-untyped-call]
            super().save_overload(sig, data)  # type: ignore[no-untyped-call]

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        """The cache key, extended to the folder's kernels. Numba checks only one file, but embeds called kernels."""
        key = super()._index_key(sig, codegen)  # type: ignore[no-untyped-call]
        return key, _fingerprint(Path(self._py_func.__code__.co_filename).parent)


class _ReadOnlyCache(_Cache):
    """A cache that is only read, such as a container image's. Numba would ignore one that it cannot write to."""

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
    """A checksum of the folder's modules that hold kernels. No kernel calls one in another folder."""
    sources = (path.read_bytes() for path in sorted(folder.glob("*.py")))
    return crc32(b"".join(source for source in sources if b"@kernel" in source))
