"""How numbers, times and users' text are written in reports and messages, and which ids are valid."""

import math
from collections.abc import Iterable, Sequence

from .core.faults import InvalidEvent
from .core.formats.times import NS_PER_MS, format_time
from .core.formats.values import to_feature_id

UNITS_MS = (("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000), ("ms", 1))


def span(ms: float) -> str:
    """A duration for a reader, rounded, such as "7.2 s"."""
    unit, size = next((pair for pair in UNITS_MS if abs(ms) >= pair[1] * (2 if pair[1] > 1000 else 1)), ("ms", 1))
    return f"{round(ms / size, 1):,g} {unit}" if ms else "0 s"


def setting_text(ms: int | None) -> str:
    """A duration as a setting spells it, without rounding, such as "90s". None is "never"."""
    if not ms:
        return "never" if ms is None else "0s"
    return next(f"{ms // size}{unit}" for unit, size in UNITS_MS if ms % size == 0)


def wait_above(ms: int) -> int:
    """The next round duration strictly above `ms`. An event is in time only if `max_wait` exceeds its lateness."""
    size = next((size for _, size in UNITS_MS[:4] if ms >= size * (5 if size > 1000 else 1)), 100)
    return (math.floor(ms / size) + 1) * size


def instant(ns: int | None) -> str | None:
    return None if ns is None else format_time(ns).decode()


def instant_ms(ms: int | None) -> str | None:
    return None if ms is None else instant(ms * NS_PER_MS)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size_text(size: float) -> str:
    unit, scale = next((pair for pair in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)) if size >= pair[1]), ("B", 1))
    return f"{round(size / scale, 1):,g} {unit}"


def partitions_text(numbers: Iterable[int]) -> str:
    listed = sorted(numbers)
    if len(listed) > 8:
        return f"{len(listed)} partitions"
    return f"partition{'s' if len(listed) > 1 else ''} {', '.join(map(str, listed))}"


def printable(text: str) -> str:
    """Escape control characters, so that a user's text cannot control a terminal or forge a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def is_feature_id(value: object) -> bool:
    """Whether a feature can have this id. A command's argument may also be text that is not valid UTF-8."""
    try:
        return bool(to_feature_id(value).encode())
    except (InvalidEvent, UnicodeError):
        return False


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """Format a table as lines. Integer columns are aligned right and the others left. None is shown as a dash."""
    rows = list(rows)
    numeric = [any(isinstance(row[column], int) for row in rows) for column in range(len(header))]
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    specs = [f"{'>' if is_number else '<'}{width}" for is_number, width in zip(numeric, widths, strict=True)]
    return ["  ".join(map(format, row, specs)).rstrip() for row in cells]


def _cell(value: object) -> str:
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else printable(str(value))
