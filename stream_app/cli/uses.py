"""The settings that each kind of work reads. A command names these lists in `@command`."""

from ..settings import RULE_OF
from ..settings.cluster import Connection
from ..settings.mapping import RecordMapping

# These settings identify the instance, so every command accepts their flags and a script can always pass them.
SHARED = (*Connection.model_fields, "partitions")
# Everything that decides a partition's output.
RULES = tuple(RULE_OF)
# A command that sends events first validates them as a worker will.
CHECKING_EVENTS = (
    "timezone",
    "max_future",
    "max_record_size",
    "order_by",
    "resolution",
    "sources",
    "split_antimeridian",
)
# A command that writes to an instance creates the missing topics, and checks the size limit of the others.
MAKING_TOPICS = ("replication", "retention", "max_record_size", "references")
# A fence has no time, so the mapping's time fields do not apply to it.
MAPPING_FENCES = tuple(name for name in RecordMapping.model_fields if name not in ("time_field", "fixed_time"))
CHECKING_FENCES = ("max_record_size", "split_antimeridian")
# These matter only to a command that serves /healthz, /readyz and /metrics.
PROBES = ("host", "allowed_hosts")
# A service also reports to `status` whether it is stuck, and creates the topic for those reports.
SERVICE = (*PROBES, "stall_after", "replication")
