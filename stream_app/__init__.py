"""Disordered map-feature events in, each feature's state out: in order and exactly once.

The names in `__all__` are the public Python API. Every module below this package is private.
"""

from importlib import import_module
from typing import Any

# Imported on first use, so that a command pays only for what it needs.
_HOMES = {
    "LiveView": "stream_app.ways_out.reader",
    "Revision": "stream_app.ways_out.reader",
    "read_revisions": "stream_app.ways_out.reader",
    "WorkQueue": "stream_app.ways_out.queue",
    "Job": "stream_app.ways_out.queue",
    "Sender": "stream_app.ways_in.sender",
    "Settings": "stream_app.settings",
    "StreamAppError": "stream_app.errors",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "app":  # What `faust -A stream_app` looks for.
        return import_module("stream_app.runtime.worker.app").app_for_faust_command()
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
