"""The archive: every accepted event, stored once as GeoParquet, and the queries that it answers.

`files/` is the stored format, `writing/` adds to it, and `reading/` answers from it.
"""

from importlib.util import find_spec

from ..errors import StreamAppError


def require_extra(extra: str = "history") -> None:
    modules = {"history": ("pyarrow", "duckdb"), "s3": ("s3fs",)}[extra]
    if missing := [name for name in modules if find_spec(name) is None]:
        user = "s3://" if extra == "s3" else "The archive"
        raise StreamAppError(f"{user} needs {' and '.join(missing)}: run `pip install 'stream-app[{extra}]'`.")
