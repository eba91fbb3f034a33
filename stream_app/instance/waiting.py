"""Waiting for an instance's workers, in a command that must fail rather than hang when none is running."""

import time
from collections.abc import Callable, Mapping
from typing import TypeVar

# The wait ends once the workers have made no progress for this long.
WORKER_WAIT_S = 20.0

T = TypeVar("T")


def wait_for_workers(lagging: Callable[[], Mapping[int, T]]) -> Mapping[int, T]:
    """Poll `lagging` until it returns no partitions, or the same ones for `WORKER_WAIT_S`. Returns its last result.

    `lagging` maps each partition that is behind to a value that changes when its worker makes progress.
    """
    before: Mapping[int, T] = {}
    moved_at = time.monotonic()
    while behind := lagging():
        if behind != before:
            before, moved_at = behind, time.monotonic()
        elif time.monotonic() - moved_at > WORKER_WAIT_S:
            break
        time.sleep(0.2)
    return behind
