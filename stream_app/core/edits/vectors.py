"""Version vectors. A vector maps each editor's name to the number of that editor's edits that have been seen."""

from collections.abc import Iterable
from itertools import repeat
from operator import le

Vector = dict[str, int]


def join(vectors: Iterable[Vector | None]) -> Vector:
    """The lowest vector that covers all of these."""
    joined: Vector = {}
    for vector in vectors:
        if not joined:
            joined = dict(vector or {})
        elif vector:
            for name, count in vector.items() - joined.items():
                joined[name] = max(count, joined.get(name, 0))
    return dict(sorted(joined.items()))


def common_to(a: Vector, b: Vector) -> Vector:
    """The highest vector that both of these cover."""
    return {name: min(a[name], b[name]) for name in a.keys() & b.keys()}


def covers(a: Vector, b: Vector) -> bool:
    """Whether `a` has seen every edit that `b` has."""
    return len(a) >= len(b) and all(map(le, b.values(), map(a.get, b, repeat(0))))
