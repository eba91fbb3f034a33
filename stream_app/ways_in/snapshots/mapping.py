"""The mapping for the rows of a snapshot, which take the snapshot's time unless `row_time` says otherwise."""

from ...errors import UsageError
from ...settings import Settings
from ..ingester import Ingester
from ..mapping.notices import Warn
from .layer import SnapshotLayer
from .row_times import RowTimes
from .snapshot import Snapshot
from .times import SnapshotTime

# Rows are validated with this placeholder time, and get the snapshot's time when they are sent. The placeholder is as
# long as any real time, so that the size check holds.
_UNDATED = {"fixed_time": "2000-01-01T00:00:00.123456789Z", "time_field": None}


class SnapshotMapping:
    def __init__(self, settings: Settings, warn: Warn, mapping_name: str | None = None) -> None:
        if settings.order_by == "version":
            raise UsageError('Snapshots are ordered by their time: use an instance with `order_by = "time"`.')
        named = settings.mappings[mapping_name] if mapping_name else None
        own = named or settings
        dating = {} if own.row_time == "use" else _UNDATED
        zoned = settings.model_copy(update={"timezone": own.timezone or settings.timezone})
        settings = zoned.model_copy(
            update={"mappings": {mapping_name: own.model_copy(update=dating)}} if named else dating
        )
        self.ingester = Ingester(settings, mapping_name, warn)
        self.time = SnapshotTime(own.snapshot_time, own, zoned.rules)
        self.max_shrink, self._delete_after_ms = own.max_shrink, own.delete_after or 0
        self._row_times = RowTimes(own.row_time, own.time_field, self.time.read)
        # A row is the whole feature, so it must replace the previous state rather than be merged with it.
        self._defaults = {} if settings.resolution == "lww" else {"resolution_hint": "lww"}

    def begin(self, layer: SnapshotLayer, time_ns: int) -> Snapshot:
        snapshot = layer.next_snapshot(time_ns, self._defaults, self._row_times)
        snapshot.is_dated_now, snapshot.delete_after_ms = self.time.is_now, self._delete_after_ms
        return snapshot
