"""`tail` and `export`: a topic's records, or the current features, written to a file."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import BinaryIO

from tqdm import tqdm

from ..core.formats.codecs import from_json, to_json
from ..kafka.cluster import Cluster
from ..kafka.reading import read
from ..settings import Settings
from .columns import with_columns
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


def current_features(settings: Settings, box: Box | None) -> Iterator[bytes]:
    with closing(CurrentFeatures(DiskStore)) as current:
        with tqdm(desc="Catching up", unit=" revisions", unit_scale=True, disable=None, leave=False) as bar:
            for step in follow(Cluster(settings), until_caught_up=True):
                current.apply(step)
                bar.update(len(step.messages))
        yield from (revision.json for revision in current.select(box))


def write_features(features: Iterable[bytes], output: BinaryIO, *, lines: bool, for_gis: bool) -> int:
    """Returns their number. If the first cannot be had, nothing is written."""
    count, opening = 0, b'{"type":"FeatureCollection","features":['
    for count, feature in enumerate(map(_with_columns, features) if for_gis else features, 1):
        output.write(feature + b"\n" if lines else (opening + b"\n" if count == 1 else b",\n") + feature)
    if not lines:
        output.write(b"\n]}\n" if count else opening + b"\n]}\n")
    return count


def _with_columns(line: bytes) -> bytes:
    return to_json(with_columns(from_json(line)))
