"""One SQLite file with the current features, an R*Tree of their bounds, and the position in `state` that they are at.

The features and the position commit together, so after a kill the file is a true copy as of its position.

Python lets other threads run at each row that SQLite takes or gives, and may then wait 5 ms for its turn. So this
module writes many rows in a statement, and `queries.py` reads many rows as one value.
"""

import secrets
import sqlite3
from collections import deque
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from ...core.formats.codecs import NULL, to_json
from ...core.formats.times import parse_time
from ..following import StatePosition
from ..property_types import note_column_types
from ..revision import Revision

# A file of another format is dropped, and `state` is read again.
_FORMAT = 2
_SCHEMA = f"""
BEGIN;
CREATE TABLE features (
    number INTEGER PRIMARY KEY, id BLOB UNIQUE, west REAL, south REAL, east REAL, north REAL, observed_ns INTEGER,
    folded_id BLOB, folded_values BLOB, json BLOB
);
CREATE INDEX unplaced ON features (id) WHERE west IS NULL;
CREATE VIRTUAL TABLE bounds USING rtree (number, west, east, south, north);
CREATE TABLE summary (count INTEGER, position BLOB, types BLOB, has_erased INTEGER);
INSERT INTO summary VALUES (0, 'null', '{{}}', 0);
CREATE TRIGGER added AFTER INSERT ON features BEGIN
    INSERT INTO bounds SELECT new.number, new.west, new.east, new.south, new.north WHERE new.west NOT NULL;
    UPDATE summary SET count = count + 1;
END;
CREATE TRIGGER moved AFTER UPDATE ON features
WHEN (old.west, old.south, old.east, old.north) IS NOT (new.west, new.south, new.east, new.north) BEGIN
    DELETE FROM bounds WHERE number = old.number;
    INSERT INTO bounds SELECT new.number, new.west, new.east, new.south, new.north WHERE new.west NOT NULL;
END;
CREATE TRIGGER removed AFTER DELETE ON features BEGIN
    DELETE FROM bounds WHERE number = old.number;
    UPDATE summary SET count = count - 1;
END;
PRAGMA user_version = {_FORMAT};
COMMIT;
"""
# A revision changes a few hundred bytes in each of several pages, so small pages and rare checkpoints write less.
_OPTIONS = """
PRAGMA page_size = 2048; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = FAST;
PRAGMA temp_store = MEMORY; PRAGMA cache_size = -102400; PRAGMA wal_autocheckpoint = 180000;
"""
_UPSERT = """
INSERT INTO features VALUES {} ON CONFLICT (id) DO UPDATE
SET west = excluded.west, south = excluded.south, east = excluded.east, north = excluded.north,
    observed_ns = excluded.observed_ns, folded_values = excluded.folded_values, json = excluded.json
"""
_ROW = "(NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
_WAL_BYTES_MAX = 512 * 1024 * 1024
_CHANGES_KEPT = 100_000
_NOWHERE = (None, None, None, None)


class Damaged(Exception):
    """The file does not hold what was written to it."""


class _Feature(msgspec.Struct, gc=False):
    geometry: msgspec.Raw
    properties: dict[str, Any] | None
    observed_at: str


class _Point(msgspec.Struct, gc=False):
    coordinates: list[float]


_decode_feature, _decode_point = msgspec.json.Decoder(_Feature).decode, msgspec.json.Decoder(_Point).decode


class Database:
    """One thread writes. `count`, `epoch`, `last_change` and `changed_since` may be read by any."""

    def __init__(self, path: Path) -> None:
        """Opens the file, or makes it. Raises `Damaged` or SQLite's error for one that cannot be used."""
        self.path, is_new = path, not path.exists()
        self.epoch = secrets.token_hex(4)  # The changes' numbers hold only with it.
        self.last_change = 0
        self._changes: deque[tuple[int, tuple[str, ...]]] = deque()  # Each write's last number, and its ids.
        self._connection = connection = sqlite3.connect(path, timeout=5, check_same_thread=False)
        try:
            connection.executescript(_OPTIONS + _SCHEMA * is_new)
            if connection.execute("PRAGMA user_version").fetchone() != (_FORMAT,):
                raise Damaged("it has another format")
            if connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise Damaged("it fails SQLite's check")
            self._load_summary()
        except Exception:
            connection.close()
            raise

    def write(self, revisions: list[Revision], position: StatePosition) -> None:
        if not revisions and position == self.position:
            return
        last = {revision.id: revision for revision in revisions}
        with self._connection as connection:
            self._upsert([one for one in last.values() if not one.deleted])
            deleted = [(one.id.encode(),) for one in last.values() if one.deleted]
            self._execute("DELETE FROM features WHERE id IN ({})", "?", deleted)
            connection.execute("UPDATE summary SET position = ?, types = ?", (to_json(position), to_json(self._types)))
            if any(one.deleted and one.__geo_interface__.get("cause") == "erased" for one in revisions):
                connection.execute("UPDATE summary SET has_erased = 1")
        self._load_summary()
        if last:
            self._note_changes(tuple(last))
        # Readers that always overlap keep SQLite from beginning its log again. This waits for those that read now.
        if Path(f"{self.path}-wal").stat().st_size > _WAL_BYTES_MAX:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def copy_from(self, other: "Database") -> None:
        """Fill a new file with the other's rows, and none of the bytes that deleted rows have left in its pages.

        SQLite's `secure_delete` would not do: it misses the copies that stay behind when rows move between pages.
        """
        self._connection.execute("ATTACH ? AS other", [str(other.path)])
        with self._connection as connection:
            connection.execute("INSERT INTO features SELECT * FROM other.features")
            connection.execute("UPDATE summary SET (position, types) = (SELECT position, types FROM other.summary)")
        connection.executescript("DETACH other; PRAGMA wal_checkpoint(TRUNCATE)")
        self._load_summary()

    def changed_since(self, number: int) -> set[str] | None:
        """The ids of the features that changed after this change. None if that is no longer known."""
        writes = self._changes.copy()
        if not (writes[0][0] - len(writes[0][1]) if writes else 0) <= number <= self.last_change:
            return None
        return set(chain.from_iterable(ids for last, ids in writes if last > number))

    def close(self) -> None:
        self._connection.close()

    def _load_summary(self) -> None:
        count, position, types, has_erased = self._connection.execute("SELECT * FROM summary").fetchone()
        self.count: int = count
        self.position: StatePosition | None = msgspec.json.decode(position, type=StatePosition | None)
        self.has_erased = bool(has_erased)  # The file may still have bytes of a feature that was erased.
        self._types = msgspec.json.decode(types, type=dict[str, list[str]])

    def _upsert(self, revisions: list[Revision]) -> None:
        for start in range(0, len(revisions), 512):  # Parsed properties take ten times the room of their text.
            some = revisions[start : start + 512]
            features = [_decode_feature(one.json) for one in some]
            note_column_types(self._types, [feature.properties or {} for feature in features])
            self._execute(_UPSERT, _ROW, list(map(_row, some, features)))

    def _execute(self, statement: str, placeholder: str, rows: list[Any]) -> None:
        """In statements of 512, 64, 8 or 1 rows, since each length is compiled and kept."""
        start = 0
        for count in (512, 64, 8, 1):
            while len(rows) - start >= count:
                values = list(chain.from_iterable(rows[start : start + count]))
                self._connection.execute(statement.format(",".join([placeholder] * count)), values)
                start += count

    def _note_changes(self, ids: tuple[str, ...]) -> None:
        self._changes.append((self.last_change + len(ids), ids))
        self.last_change += len(ids)
        while self.last_change - self._changes[0][0] > _CHANGES_KEPT:
            self._changes.popleft()


def _row(revision: Revision, feature: _Feature) -> tuple[object, ...]:
    values = (feature.properties or {}).values()
    texts = [value if type(value) is str else to_json(value).decode() for value in values if value is not None]
    return (
        revision.id.encode(),
        *_bounds(bytes(feature.geometry)),
        parse_time(feature.observed_at),
        revision.id.casefold().encode(),
        "\n".join(texts).casefold().encode(),
        revision.json,
    )


def _bounds(geometry: bytes) -> tuple[float | None, ...]:
    if geometry == NULL:
        return _NOWHERE
    if b'"Point"' in geometry and b'"geometries"' not in geometry:
        return tuple(_decode_point(geometry).coordinates[:2]) * 2 or _NOWHERE
    import shapely

    shape = shapely.from_geojson(geometry)
    return _NOWHERE if shape.is_empty else tuple(shape.bounds)
