import pytest

from stream_app.archive.reading import large_rows, query, scanner
from stream_app.archive.writing import days


@pytest.fixture
def folder(instance):
    instance.config |= {"archive_path": str(instance.folder / "archive"), "archive_every": "200ms"}
    return instance.folder / "archive"


@pytest.fixture
def small_steps(monkeypatch):
    """Files fill after a few rows, and a feature's rows reach the core in several batches, some from disk."""
    monkeypatch.setattr(days, "FILE_BYTES", 400)
    monkeypatch.setattr(scanner, "_FETCHED_ROWS", 3)
    monkeypatch.setattr(query, "_FIRST_RANGE_BYTES", 1)
    monkeypatch.setattr(query, "_FIRST_RANGE_IDS", 1)
    monkeypatch.setattr(large_rows, "ROW_BYTES_MAX", 40)
