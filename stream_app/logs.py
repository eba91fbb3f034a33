"""The log of a long-running process: on standard error, as text or JSON, with repeated messages rate-limited."""

import json
import logging
import sys
from datetime import UTC, datetime
from typing import Any

from .settings import Settings
from .text import printable

# The same message is logged at most `_BURST` times in a period. Its next line then says how many were suppressed.
_BURST, _PERIOD_S = 5, 60.0
_REMEMBERED_MAX = 1000


def configure(settings: Settings, stream: Any = None) -> None:
    """Replace the root logger's handlers. Libraries log from `warning` up, or from `info` when the level is `debug`."""
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    handler = logging.StreamHandler(stream or sys.stderr)
    handler.setFormatter(JsonLines(settings.name) if settings.log_format == "json" else TextLines())
    handler.addFilter(FewRepeats())
    library_level = logging.INFO if level == logging.DEBUG else max(level, logging.WARNING)
    logging.basicConfig(handlers=[handler], level=library_level, force=True)
    logging.getLogger("stream_app").setLevel(level)
    logging.captureWarnings(True)


class FewRepeats(logging.Filter):
    """Rate-limits repeats. A library's messages are compared by their template, since the details vary by retry."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: dict[tuple[str, str], tuple[float, int]] = {}  # By logger and message: period start, and count.

    def filter(self, record: logging.LogRecord) -> bool:
        key = record.name, (record.getMessage() if record.name.startswith("stream_app") else str(record.msg))[:500]
        began, count = self._seen.pop(key, (record.created, 0))
        if not 0 <= record.created - began < _PERIOD_S:
            record.left_out = max(0, count - _BURST)
            began, count = record.created, 0
        self._seen[key] = began, count + 1
        if len(self._seen) > _REMEMBERED_MAX:
            del self._seen[next(iter(self._seen))]
        return count < _BURST


class TextLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        who = "" if record.name.startswith("stream_app") else f"{record.name}: "
        line = f"{_time(record)} {record.levelname:<7} {who}{printable(record.getMessage())}"
        if left_out := getattr(record, "left_out", 0):
            line += f" ({left_out:,} more like this were left out)"
        if record.exc_info:
            line += "".join(f"\n  {printable(part)}" for part in self.formatException(record.exc_info).split("\n"))
        return line


class JsonLines(logging.Formatter):
    def __init__(self, instance: str) -> None:
        super().__init__()
        self._instance = instance

    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {"time": _time(record), "level": record.levelname.lower(), "name": self._instance}
        line |= {"logger": record.name, "message": record.getMessage()}
        if left_out := getattr(record, "left_out", 0):
            line["left_out"] = left_out
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def _time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
