"""The one way that kernels are compiled, and the array types that they take."""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile without fastmath, so that a row's result does not depend on the loop that scored it."""
    compile_ = numba.njit(cache=True, nogil=True, error_model="numpy")
    try:
        return cast(F, compile_(function))
    except RuntimeError:
        # Numba refuses even a warm cache that it cannot write to, as on a read-only root file system.
        _move_cache_to_scratch()
        return cast(F, compile_(function))


def _move_cache_to_scratch() -> None:
    warm = os.environ.get("NUMBA_CACHE_DIR")
    scratch = tempfile.mkdtemp(prefix="breakeven-kernels-")
    if warm and Path(warm).is_dir():
        shutil.copytree(warm, scratch, dirs_exist_ok=True)
    os.environ["NUMBA_CACHE_DIR"] = scratch
    numba.core.config.reload_config()
