"""The mapping of a snapshot's rows, which need no time of their own."""

from ...errors import UsageError
from ...settings import Settings
from ..ingester import Ingester
from ..mapping.mapper import Warn
from .layer import Layer, Snapshot
from .times import SnapshotTime

# Rows are checked with this time, which is as long as any, and get the snapshot's when they are sent.
_UNDATED = {"fixed_time": "2000-01-01T00:00:00.123456789Z", "time_field": None}


class SnapshotMapping:
    def __init__(self, settings: Settings, warn: Warn, mapping_name: str | None = None) -> None:
        if settings.order_by == "version":
            raise UsageError('Snapshots are ordered by their time: use an instance with `order_by = "time"`.')
        named = settings.mappings[mapping_name] if mapping_name else None
        own = named or settings
        undated = own.model_copy(update=_UNDATED)
        zoned = settings.model_copy(update={"timezone": own.timezone or settings.timezone})
        settings = zoned.model_copy(update={"mappings": {mapping_name: undated}} if named else _UNDATED)
        self.ingester = Ingester(settings, mapping_name, warn)
        self.time = SnapshotTime(own.snapshot_time, own, zoned.rules.zone, settings.max_future)
        self.max_shrink = own.max_shrink
        # A row is the whole feature, so it must not be merged with the one before it.
        self._defaults = {} if settings.resolution == "lww" else {"resolution_hint": "lww"}

    def begin(self, layer: Layer, time_ns: int) -> Snapshot:
        return layer.next_snapshot(time_ns, self._defaults)
