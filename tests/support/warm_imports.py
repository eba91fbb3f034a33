"""Imports the whole product and its libraries once, in the fork server of `processes.py`."""

import gc
import pkgutil
from contextlib import suppress
from importlib import import_module

import stream_app

# These are imported only once they are used. Each child of the fork server also imports the tests' main module.
_LIBRARIES = "pandas", "psycopg", "pyarrow.dataset", "pyogrio", "pyproj", "openpyxl", "pytest"

for name in (*_LIBRARIES, *(module.name for module in pkgutil.walk_packages(stream_app.__path__, "stream_app."))):
    if not name.endswith("__main__"):
        with suppress(ImportError):
            import_module(name)
gc.freeze()
