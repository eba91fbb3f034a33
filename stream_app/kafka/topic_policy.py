"""Finds the topic settings that a cluster allows, since managed clusters refuse some.

Each vendor words a refusal differently, so refusals are not parsed. The settings that correctness needs are tried
first, and then each preferred setting is tried on top of them.
"""

from collections.abc import Callable, Iterator

from ..core.rules import MIB
from ..errors import StreamAppError
from .sizes import record_bytes_allowed

Config = dict[str, str]
# Asks whether the cluster would accept these settings, and changes nothing. Returns the refusal, or None.
Probe = Callable[[Config], str | None]

SIZE, IN_SYNC = "max.message.bytes", "min.insync.replicas"
_NEEDED = ("cleanup.policy", "message.timestamp.type", "retention.ms")
_USUAL_CAPS = tuple(count * MIB for count in (20, 16, 10, 8, 4, 2, 1))


def negotiate(name: str, wanted: Config, size_min: int, probe: Probe) -> Config:
    """As much of `wanted` as the cluster accepts. Raises if it refuses a needed setting, or a size of `size_min`."""
    granted = {key: value for key, value in wanted.items() if key in _NEEDED}
    if refusal := probe(granted):
        # A policy may also require a setting. In practice that is min.insync.replicas.
        granted |= {key: value for key, value in wanted.items() if key == IN_SYNC}
        if IN_SYNC not in wanted or probe(granted):
            raise refused(name, refusal, "change `retention`, `replication` or `partitions`, whichever it is about")
    if SIZE in wanted:
        for size in _sizes(int(wanted[SIZE]), size_min):
            if not (refusal := probe(granted | {SIZE: str(size)})):
                granted[SIZE] = str(size)
                break
        else:
            fitting = ", ".join(f"{record_bytes_allowed(cap * MIB) // 1024}KiB for {cap} MiB" for cap in (8, 1))
            remedy = f"it needs {SIZE}={size_min}, so leave `max_record_size` unset or lower it ({fitting})"
            raise refused(name, refusal or "", remedy)
    for key, value in wanted.items():
        if key not in granted and not probe(granted | {key: value}):
            granted[key] = value
    return granted


def concessions(wanted: Config, granted: Config) -> list[str]:
    """Describe each wanted setting that was dropped or lowered."""
    return [
        f"{key}={value}" + (f" (it has {granted[key]})" if key in granted else "")
        for key, value in wanted.items()
        if granted.get(key) != value
    ]


def refused(name: str, refusal: str, remedy: str) -> StreamAppError:
    return StreamAppError(f"The cluster's policy refuses the topic {name} ({refusal}): {remedy}.")


def _sizes(wanted: int, least: int) -> Iterator[int]:
    yield wanted
    yield from (cap for cap in _USUAL_CAPS if least < cap < wanted)
    if least < wanted:
        yield least
