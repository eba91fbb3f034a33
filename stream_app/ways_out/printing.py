"""`tail` and `export`: a topic's records, or the current features, written to a file."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import BinaryIO
from zoneinfo import ZoneInfo

import msgspec
from confluent_kafka import Message

from ..core.formats.codecs import from_json, to_json
from ..errors import StreamAppError, UsageError
from ..kafka.clients import connect
from ..kafka.reading import end_offsets, read, resolve_offsets
from ..kafka.topics import existing_topic
from ..settings import Settings
from .following import follow
from .revision import line_of

Box = tuple[float, float, float, float]  # West, south, east, north.


def tail(settings: Settings, role: str, start: str, output: BinaryIO, *, follow: bool) -> None:
    admin = connect(settings)
    topic = existing_topic(settings, role, admin)
    starts = resolve_offsets(admin, topic, start, others="start", zone=ZoneInfo(settings.timezone))
    for messages in read(settings, topic.name, starts, None if follow else end_offsets(admin, topic)):
        output.writelines(line_of(message) + b"\n" for message in messages)
        output.flush()


class Latest:
    """Each living feature's last revision, in a temporary database on disk, so that memory stays flat."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)  # No name: private, and removed however we end.
        self._database.executescript("PRAGMA journal_mode = OFF; CREATE TABLE latest (id BLOB PRIMARY KEY, json BLOB)")

    def apply(self, revisions: dict[bytes, bytes | None]) -> None:
        """None deletes."""
        try:
            self._database.executemany("REPLACE INTO latest VALUES (?, ?)", revisions.items())
        except sqlite3.OperationalError as error:
            raise StreamAppError(f"Cannot write a temporary file ({error}): make room, or set TMPDIR.") from None

    def apply_messages(self, messages: list[Message]) -> None:
        self.apply({message.key() or b"": message.value() for message in messages})

    def clear(self) -> None:
        self._database.execute("DELETE FROM latest")

    def __iter__(self) -> Iterator[bytes]:
        """In the order of the ids' bytes."""
        return (row[0] for row in self._database.execute("SELECT json FROM latest WHERE json NOT NULL ORDER BY id"))

    def close(self) -> None:
        self._database.close()


def export(settings: Settings, output: BinaryIO, *, lines: bool, box: Box | None, for_gis: bool) -> int:
    """Write the current features, and return how many they were."""
    with closing(Latest()) as latest:
        for step in follow(settings, connect(settings), until_caught_up=True):
            if step.start_over:
                latest.clear()
            latest.apply_messages(step.messages)
        features = iter(latest) if box is None else meeting(box, iter(latest))
        return _write(map(_with_columns, features) if for_gis else features, output, lines=lines)


def parse_box(text: str) -> Box:
    """West above east means a box across the antimeridian, as in GeoJSON."""
    try:
        west, south, east, north = map(float, text.split(","))
        if abs(west) <= 180 and abs(east) <= 180 and -90 <= south <= north <= 90:
            return west, south, east, north
    except ValueError:
        pass
    raise UsageError(f"{text!r} is no box: write WEST,SOUTH,EAST,NORTH in degrees, such as -74.1,40.6,-73.8,40.9.")


class _Shaped(msgspec.Struct):
    geometry: msgspec.Raw


def meeting(box: Box, features: Iterator[bytes]) -> Iterator[bytes]:
    """Those whose geometry has a point in the box or on its edge."""
    import shapely

    west, south, east, north = box
    spans = [(west, east)] if west <= east else [(west, 180.0), (-180.0, east)]
    # A box with no width or height is not a valid polygon, and its hull is the line or point that it means.
    areas = [shapely.multipoints([(x, y) for x in span for y in (south, north)]).convex_hull for span in spans]
    shapely.prepare(areas)
    decode = msgspec.json.Decoder(_Shaped).decode
    for feature in features:
        geometry = bytes(decode(feature).geometry)
        if geometry != b"null" and shapely.intersects(areas, shapely.from_geojson(geometry)).any():
            yield feature


def _with_columns(line: bytes) -> bytes:
    feature = from_json(line)
    own = {"feature_id": feature["id"], "observed_at": feature["observed_at"], "revision": feature["revision"]}
    return to_json(feature | {"properties": own | (feature["properties"] or {})})


def _write(features: Iterable[bytes], output: BinaryIO, *, lines: bool) -> int:
    count = 0
    if not lines:
        output.write(b'{"type":"FeatureCollection","features":[')
    for count, feature in enumerate(features, 1):
        output.write(feature + b"\n" if lines else (b"\n" if count == 1 else b",\n") + feature)
    if not lines:
        output.write(b"\n]}\n")
    return count
