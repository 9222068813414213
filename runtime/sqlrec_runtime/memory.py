"""Measures memory, in bytes, and tunes the allocators so that freed memory goes back to the system."""

import ctypes
import os
import resource
from contextlib import suppress
from pathlib import Path

# From glibc's malloc.h
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
_KEPT_BYTES = 2**22  # glibc returns larger free blocks than this to the system.


def memory_limit() -> int:
    """Returns the machine's memory, or the container's limit if that is lower."""
    limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for file in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limit = min(limit, int(Path(file).read_text()))
    return limit


def resident_memory() -> int:
    """Returns the memory that this process uses."""
    with suppress(OSError):
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # macOS: the peak, in bytes


def free_memory() -> int:
    """Returns what this process may still take.

    That is its limit less its use, or the machine's available memory if that is lower.
    """
    free = memory_limit() - resident_memory()
    with suppress(OSError):
        available = Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]
        free = min(free, 1024 * int(available))
    return free


def use_one_heap() -> None:
    """Makes all threads share one heap, since each would otherwise keep what it has freed."""
    import pyarrow as pa

    pa.set_memory_pool(pa.system_memory_pool())
    with suppress(AttributeError, OSError):  # Only glibc has it.
        set_option = ctypes.CDLL(None).mallopt
        set_option(_M_ARENA_MAX, 1)
        # Left to itself, glibc raises both to tens of megabytes after one large request.
        set_option(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        set_option(_M_MMAP_THRESHOLD, _KEPT_BYTES)


def return_free_memory() -> None:
    """Gives freed memory back to the system.

    Allocators keep it for reuse, but the next phase of the work will ask for other sizes.
    """
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
    with suppress(AttributeError, OSError):  # Only glibc has it.
        ctypes.CDLL(None).malloc_trim(0)
