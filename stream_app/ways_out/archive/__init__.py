"""The archive: every accepted event as GeoParquet. `catalog.py` and `rows.py` define its stored format."""

from importlib.util import find_spec

from ...errors import StreamAppError


def require_extra(extra: str = "history") -> None:
    modules = {"history": ("pyarrow", "duckdb"), "s3": ("s3fs",)}[extra]
    if missing := [name for name in modules if find_spec(name) is None]:
        raise StreamAppError(f"The archive needs {' and '.join(missing)}: run `pip install 'stream-app[{extra}]'`.")
