"""`tail` and `export`: a topic's records, or the current features, written to a file."""

from collections.abc import Iterable
from contextlib import closing
from typing import BinaryIO

from ..core.formats.codecs import from_json, to_json
from ..kafka.cluster import Cluster
from ..kafka.reading import read
from ..settings import Settings
from .following import follow
from .revision import line_of
from .view.box import Box
from .view.current import CurrentFeatures
from .view.stores import DiskStore


def tail(settings: Settings, role: str, start: str, output: BinaryIO, *, follow: bool) -> None:
    cluster = Cluster(settings)
    topic = cluster.topic(role)
    starts = cluster.resolve_offsets(topic, start)
    for messages in read(settings, topic.name, starts, None if follow else cluster.end_offsets(topic)):
        output.writelines(line_of(message) + b"\n" for message in messages)
        output.flush()


def export(settings: Settings, output: BinaryIO, *, lines: bool, box: Box | None, for_gis: bool) -> int:
    """Write the current features, and return their number."""
    with closing(CurrentFeatures(DiskStore)) as current:
        for step in follow(Cluster(settings), until_caught_up=True):
            current.apply(step)
        features = (revision.json for revision in current.select(box))
        return _write(map(_with_columns, features) if for_gis else features, output, lines=lines)


def _with_columns(line: bytes) -> bytes:
    """With the id, time and revision among the properties. A property of the same name wins."""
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
