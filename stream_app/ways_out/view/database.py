"""One SQLite file with the current features, an R*Tree of their bounds, and their position in `state`.

The features and the position are committed together, so after a crash the file is a correct copy as of its position.

Python releases the GIL for each row that passes to or from SQLite, and can then wait 5 ms to get it back. So this
module writes many rows in one statement, and `queries.py` reads many rows as one value.
"""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from ...core.formats.codecs import from_json, to_json
from ...core.formats.times import parse_time
from ..following import StatePosition
from ..following.erasures import is_erasure
from ..geometry_kinds import KINDS, kinds_in
from ..property_types import note_column_types
from ..revision import Revision
from .box import bounds_of, is_one_point

# A file of another format is dropped, and `state` is read again.
_FORMAT = 5
# Changing the R*Tree costs more than all the rest of a write. So a feature's entry stays while each side of its bounds
# is within this many degrees of it, which is about 430 m.
DRIFT = 2**-8
# The column `kinds` has this bit for each kind of geometry that a feature has.
KIND_BITS = {kind: 1 << place for place, kind in enumerate(KINDS)}
_SCHEMA = f"""
BEGIN;
CREATE TABLE features (
    number INTEGER PRIMARY KEY, id BLOB UNIQUE, west REAL, south REAL, east REAL, north REAL, observed_ns INTEGER,
    indexed_west REAL, indexed_south REAL, indexed_east REAL, indexed_north REAL,
    kinds INTEGER, folded_id BLOB, folded_values BLOB, json BLOB
);
CREATE INDEX unplaced ON features (id) WHERE west IS NULL;
CREATE INDEX shaped ON features (id, kinds) WHERE kinds > 1;
CREATE VIRTUAL TABLE bounds USING rtree (number, west, east, south, north);
CREATE TABLE summary (count INTEGER, position BLOB, types BLOB, witnesses BLOB, has_erased INTEGER);
INSERT INTO summary VALUES (0, 'null', '{{}}', '{{}}', 0);
CREATE TRIGGER added AFTER INSERT ON features BEGIN
    INSERT INTO bounds SELECT new.number, new.indexed_west, new.indexed_east, new.indexed_south, new.indexed_north
    WHERE new.west NOT NULL;
    UPDATE summary SET count = count + 1;
END;
CREATE TRIGGER moved AFTER UPDATE OF west ON features WHEN coalesce(
    max(
        abs(new.west - new.indexed_west), abs(new.south - new.indexed_south),
        abs(new.east - new.indexed_east), abs(new.north - new.indexed_north)
    ) > {DRIFT},
    new.west IS NOT old.west
) BEGIN
    UPDATE features SET (indexed_west, indexed_south, indexed_east, indexed_north) = (west, south, east, north)
    WHERE number = new.number;
    DELETE FROM bounds WHERE number = new.number;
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
INSERT INTO features
SELECT NULL, column1, column2, column3, column4, column5, column6, column2, column3, column4, column5,
    column7, column8, column9, column10
FROM (VALUES {}) WHERE true ON CONFLICT (id) DO UPDATE
SET west = excluded.west, south = excluded.south, east = excluded.east, north = excluded.north,
    observed_ns = excluded.observed_ns, kinds = excluded.kinds, folded_values = excluded.folded_values,
    json = excluded.json
"""
_ROW = "(?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
_WAL_BYTES_MAX = 512 * 1024 * 1024
_NOWHERE = (None, None, None, None)


class UnusableFile(Exception):
    """The file is corrupt, or has another format."""


class _IndexedMembers(msgspec.Struct, gc=False):
    geometry: msgspec.Raw
    properties: dict[str, Any] | None
    observed_at: str


_decode_feature = msgspec.json.Decoder(_IndexedMembers).decode


class Database:
    """One thread writes. Any thread may use `count` and `position`."""

    def __init__(self, path: Path) -> None:
        """Open or create the file. Raises `UnusableFile` or an error of SQLite if an existing file cannot be used."""
        self.path, is_new = path, not path.exists()
        self._connection = connection = sqlite3.connect(path, timeout=5, check_same_thread=False)
        try:
            connection.executescript(_OPTIONS + _SCHEMA if is_new else _OPTIONS)
            if connection.execute("PRAGMA user_version").fetchone() != (_FORMAT,):
                raise UnusableFile("it has another format")
            if connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise UnusableFile("it fails SQLite's check")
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
            if erased := {one.id for one in revisions if one.deleted and is_erasure(one.json)}:
                self._forget_names(erased)
                connection.execute("UPDATE summary SET has_erased = 1")
            summary = to_json(position), to_json(self._types), to_json(self._witnesses)
            connection.execute("UPDATE summary SET position = ?, types = ?, witnesses = ?", summary)
        self._load_summary()
        # While reads keep overlapping, SQLite cannot reset its write-ahead log. This waits for the current readers.
        if Path(f"{self.path}-wal").stat().st_size > _WAL_BYTES_MAX:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def copy_from(self, other: "Database") -> None:
        """Fill this new file with the other file's rows, and so leave behind the bytes of its deleted rows.

        SQLite's `secure_delete` is not enough: it misses the copies that remain when rows move between pages.
        """
        self._connection.execute("ATTACH ? AS other", [str(other.path)])
        with self._connection as connection:
            connection.execute("INSERT INTO features SELECT * FROM other.features")
            columns = "position, types, witnesses"
            connection.execute(f"UPDATE summary SET ({columns}) = (SELECT {columns} FROM other.summary)")
        connection.executescript("DETACH other; PRAGMA wal_checkpoint(TRUNCATE)")
        self._load_summary()

    def close(self) -> None:
        self._connection.close()

    def discard(self) -> None:
        self.close()
        for path in self.path.parent.glob(f"{self.path.name}*"):
            path.unlink(missing_ok=True)

    def _load_summary(self) -> None:
        count, position, types, witnesses, has_erased = self._connection.execute("SELECT * FROM summary").fetchone()
        self.count: int = count
        self.position: StatePosition | None = msgspec.json.decode(position, type=StatePosition | None)
        self.has_erased = bool(has_erased)  # If true, the file may still hold bytes of an erased feature.
        self._types = msgspec.json.decode(types, type=dict[str, list[str]])
        # For each name in `_types`, the id of a feature that has had it and has not been erased since.
        self._witnesses = msgspec.json.decode(witnesses, type=dict[str, str])

    def _upsert(self, revisions: list[Revision]) -> None:
        for start in range(0, len(revisions), 512):  # Parsed properties take ten times the memory of their text.
            some = revisions[start : start + 512]
            features = [_decode_feature(one.json) for one in some]
            note_column_types(self._types, [feature.properties or {} for feature in features])
            if len(self._types) > len(self._witnesses):
                self._find_witnesses(zip((one.id for one in some), features, strict=True))
            self._execute(_UPSERT, _ROW, list(map(_row, some, features)))

    def _forget_names(self, erased: set[str]) -> None:
        """Drop the property names that only erased features are known to have had. A name can be personal data too."""
        self._witnesses = {name: witness for name, witness in self._witnesses.items() if witness not in erased}
        if len(self._types) > len(self._witnesses):
            with closing(self._connection.execute("SELECT id, json FROM features")) as rows:
                self._find_witnesses((key.decode(), _decode_feature(json)) for key, json in rows)
            self._types = {name: kinds for name, kinds in self._types.items() if name in self._witnesses}

    def _find_witnesses(self, features: Iterable[tuple[str, _IndexedMembers]]) -> None:
        wanted = self._types.keys() - self._witnesses.keys()
        for feature_id, feature in features:
            found = wanted.intersection(feature.properties or ())
            self._witnesses.update(dict.fromkeys(found, feature_id))
            wanted -= found
            if not wanted:
                return

    def _execute(self, statement: str, placeholder: str, rows: list[Any]) -> None:
        """Run the statement for 512, 64, 8 or 1 rows at a time, because sqlite3 compiles and caches each length."""
        start = 0
        for count in (512, 64, 8, 1):
            while len(rows) - start >= count:
                values = list(chain.from_iterable(rows[start : start + count]))
                self._connection.execute(statement.format(",".join([placeholder] * count)), values)
                start += count


def _row(revision: Revision, feature: _IndexedMembers) -> tuple[object, ...]:
    values = (feature.properties or {}).values()
    texts = [value if type(value) is str else to_json(value).decode() for value in values if value is not None]
    bounds = bounds_of(geometry := bytes(feature.geometry))
    return (
        revision.id.encode(),
        *(bounds or _NOWHERE),
        parse_time(feature.observed_at),
        _kind_bits(geometry) if bounds else 0,
        revision.id.casefold().encode(),
        "\n".join(texts).casefold().encode(),
        revision.json,
    )


def _kind_bits(geometry: bytes) -> int:
    return (
        KIND_BITS["points"] if is_one_point(geometry) else sum(KIND_BITS[one] for one in kinds_in(from_json(geometry)))
    )
