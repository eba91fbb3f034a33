"""Finding the topic settings that a cluster allows. Managed clusters refuse some, each in words of its own.

So nothing is read from a refusal. What a promise needs is tried alone, and then each preference on top of that.
"""

from collections.abc import Callable, Iterator

from ..core.rules import MIB
from ..errors import StreamAppError
from .sizes import record_bytes_allowed

Config = dict[str, str]
# Asks the cluster whether it would take these settings, and changes nothing. Returns its refusal, or None.
Probe = Callable[[Config], str | None]

SIZE, IN_SYNC = "max.message.bytes", "min.insync.replicas"
_NEEDED = ("cleanup.policy", "message.timestamp.type", "retention.ms")
_USUAL_CAPS = tuple(count * MIB for count in (20, 16, 10, 8, 4, 2, 1))


def negotiate(name: str, wanted: Config, size_min: int, probe: Probe) -> Config:
    """The most of `wanted` that the cluster takes, with a size limit of at least `size_min`. Raises if it cannot."""
    granted = {key: value for key, value in wanted.items() if key in _NEEDED}
    if refusal := probe(granted):
        # A policy may also demand a setting, and this is the one that they do demand.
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
            cure = f"it needs {SIZE}={size_min}, so leave `max_record_size` unset or lower it ({fitting})"
            raise refused(name, refusal or "", cure)
    for key, value in wanted.items():
        if key not in granted and not probe(granted | {key: value}):
            granted[key] = value
    return granted


def concessions(wanted: Config, granted: Config) -> list[str]:
    """Each setting that was given up or lowered."""
    return [
        f"{key}={value}" + (f" (it has {granted[key]})" if key in granted else "")
        for key, value in wanted.items()
        if granted.get(key) != value
    ]


def refused(name: str, refusal: str, cure: str) -> StreamAppError:
    return StreamAppError(f"The cluster's policy refuses the topic {name} ({refusal}): {cure}.")


def _sizes(wanted: int, least: int) -> Iterator[int]:
    yield wanted
    yield from (cap for cap in _USUAL_CAPS if least < cap < wanted)
    if least < wanted:
        yield least
