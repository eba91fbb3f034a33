"""What the reader and the writer of GeoPackages share."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any


def kind_description(name: str, kind: str) -> str:
    """The description of the layer that has one kind of the geometries of `name`. It marks that layer as ours."""
    return f"The {kind} of {name}, as written by stream-app"


def select(path: Path, query: str) -> list[Any]:
    # If there is no write-ahead log, open the file as immutable. SQLite then creates no file beside it, so the folder
    # may be read-only.
    has_log = os.path.exists(f"{path.resolve()}-wal")  # noqa: PTH110 (`Path.exists` raises if the name is too long.)
    with closing(sqlite3.connect(f"{path.as_uri()}?{'mode=ro' if has_log else 'immutable=1'}", uri=True)) as database:
        return database.execute(query).fetchall()
