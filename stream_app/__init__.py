"""Disordered map-feature events in, each feature's state out: in order and exactly once.

The names below are the public Python API. Every module below this package is private.
"""

import typing as _typing
from importlib import import_module as _import_module

from .extensions import choose_core as _choose_core

_choose_core()

# Type checkers and editors see plain imports. At run time each name is imported on first use, so that a program loads
# only the libraries that it needs.
if _typing.TYPE_CHECKING:
    from .archive.reading.answers import Answer as Answer
    from .archive.reading.answers import ReducerResult as ReducerResult
    from .archive.reading.answers import Visit as Visit
    from .archive.reading.history import History as History
    from .errors import StreamAppError as StreamAppError
    from .operate.pipeline import Pipeline as Pipeline
    from .reducers.api import Reducer as Reducer
    from .reducers.api import Results as Results
    from .reducers.api import reducer as reducer
    from .settings import Settings as Settings
    from .ways_in.sender import Sender as Sender
    from .ways_out.crossings import Crossing as Crossing
    from .ways_out.crossings import Crossings as Crossings
    from .ways_out.crossings import read_crossings as read_crossings
    from .ways_out.entry import Entry as Entry
    from .ways_out.queue import Job as Job
    from .ways_out.queue import WorkQueue as WorkQueue
    from .ways_out.reader import Revisions as Revisions
    from .ways_out.reader import read_revisions as read_revisions
    from .ways_out.revision import Revision as Revision
    from .ways_out.view.live import LiveView as LiveView
else:
    _MODULES = {
        ".errors": ("StreamAppError",),
        ".archive.reading.answers": ("Answer", "ReducerResult", "Visit"),
        ".archive.reading.history": ("History",),
        ".operate.pipeline": ("Pipeline",),
        ".reducers.api": ("Reducer", "Results", "reducer"),
        ".settings": ("Settings",),
        ".ways_in.sender": ("Sender",),
        ".ways_out.crossings": ("Crossing", "Crossings", "read_crossings"),
        ".ways_out.entry": ("Entry",),
        ".ways_out.queue": ("Job", "WorkQueue"),
        ".ways_out.reader": ("Revisions", "read_revisions"),
        ".ways_out.revision": ("Revision",),
        ".ways_out.view.live": ("LiveView",),
    }
    __all__ = sorted(name for names in _MODULES.values() for name in names)

    def __getattr__(name: str) -> object:
        if name == "app":  # `faust -A stream_app` looks for this name.
            return _import_module(".runtime.worker.app", __name__).app_for_faust_command()
        for module, names in _MODULES.items():
            if name in names:
                return getattr(_import_module(module, __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
