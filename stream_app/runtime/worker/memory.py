"""Tunes garbage collection and malloc for a process that works in large batches."""

import ctypes
import gc
import platform

from ...core.rules import MIB

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def tune_for_batches() -> None:
    # A batch makes many objects and no cycles, so frequent collections would find nothing.
    gc.freeze()
    gc.set_threshold(500_000, 20, 100)
    if platform.libc_ver()[0] == "glibc":
        # All threads share one heap, which keeps a batch's worth of free memory. Otherwise each partition's thread
        # would keep that much, or return it after each commit and take a page fault for every 4 kB of the next batch.
        # Large buffers are allocated outside that heap, since they would fragment it.
        for option, value in (_M_ARENA_MAX, 1), (_M_TRIM_THRESHOLD, 96 * MIB), (_M_MMAP_THRESHOLD, MIB):
            ctypes.CDLL(None).mallopt(option, value)
