"""`tail` and `export`: a topic's records, or the current features, written to a file."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import BinaryIO

from tqdm import tqdm

from ..core.formats.codecs import from_json, to_json
from ..kafka.cluster import Cluster
from ..settings import Settings
from .columns import with_columns
from .following import StatePosition, follow, read_topic
from .line_filter import EVERY_LINE, LineFilter
from .revision import line_of
from .view.box import Box, meeting
from .view.current import CurrentFeatures
from .view.stores import DiskStore


def tail(
    settings: Settings, role: str, start: str, output: BinaryIO, *, follow: bool, when: LineFilter = EVERY_LINE
) -> None:
    cluster = Cluster(settings)
    position = StatePosition.at(cluster, cluster.topic(role), start)
    for step in read_topic(cluster, role, position, follow=follow):
        output.writelines(line + b"\n" for message in step.messages if (line := when.passed(line_of(message))))
        output.flush()


def current_features(settings: Settings, box: Box | None, role: str = "state") -> Iterator[bytes]:
    with closing(CurrentFeatures(DiskStore)) as current:
        with tqdm(desc="Catching up", unit=" revisions", unit_scale=True, disable=None, leave=False) as bar:
            for step in follow(Cluster(settings), role=role, until_caught_up=True, latest_only=True):
                current.apply(step)
                bar.update(len(step.messages))
        features = current.store.in_id_order()
        yield from (feature.json for feature in (features if box is None else meeting(box, features)))


def write_features(features: Iterable[bytes], output: BinaryIO, *, lines: bool, for_gis: bool) -> int:
    """Write a FeatureCollection or JSON Lines, and return the count. If reading fails at once, nothing is written."""
    count, opening = 0, b'{"type":"FeatureCollection","features":['
    for count, feature in enumerate(map(_with_columns, features) if for_gis else features, 1):
        output.write(feature + b"\n" if lines else (opening + b"\n" if count == 1 else b",\n") + feature)
    if not lines:
        output.write(b"\n]}\n" if count else opening + b"\n]}\n")
    return count


def _with_columns(line: bytes) -> bytes:
    return to_json(with_columns(from_json(line)))
