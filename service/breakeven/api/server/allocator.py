"""Control when glibc's allocator hands freed memory back to the system. Other allocators are left as they are."""

import ctypes
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Make malloc keep freed memory, so that one batch's buffers need not be faulted in again for the next."""
    if _GLIBC is not None:
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)


def release_freed_memory() -> None:
    """Return freed memory to the system. One small object that outlives a huge request can pin hundreds of MB."""
    if _GLIBC is not None:
        _GLIBC.malloc_trim(0)
