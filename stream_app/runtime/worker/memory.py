"""Tunes the garbage collector and malloc for the worker's process."""

import ctypes
import gc
import platform

_M_MMAP_THRESHOLD = -3  # From glibc's malloc.h.


def tune_for_batches() -> None:
    # A batch makes many objects and no cycles, so frequent collections would find nothing.
    gc.freeze()
    gc.set_threshold(100_000, 20, 100)
    if platform.libc_ver()[0] == "glibc":
        # Unless the threshold is set, glibc raises it to the largest block freed. Each thread's heap then keeps a
        # batch's buffers for good, which is a fifth of the worker's peak.
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 128 * 1024)
