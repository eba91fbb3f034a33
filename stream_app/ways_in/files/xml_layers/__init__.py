"""Reads GPX and KML. The whole file is checked before its first record is given out."""

from collections.abc import Iterator
from itertools import islice

from ...ingester import InputRecord
from ..arrow import BATCH_ROWS
from ..sources import ReadContext
from .elements import XmlFile
from .gpx import gpx_rows
from .kml import kml_rows
from .tracks import TrackIds


def read_xml(context: ReadContext) -> Iterator[list[InputRecord]]:
    file = XmlFile(context.source.as_file(".xml"))
    rows = (gpx_rows if file.format == "gpx" else kml_rows)(file, context.layer, TrackIds(context))
    records = (InputRecord(number, None, decoded=row, crs_epsg=4326) for number, row in enumerate(rows, 1))
    while batch := list(islice(records, BATCH_ROWS)):
        yield batch
