"""Decides whether an archive belongs to an instance. This module does not need the `history` extra.

The name is not enough, since an instance can be deleted and created again. An archive continues with a new log only if
`repair`, `resize` or `restore` carried the workers' state to that log from the archive's last one.
"""

from ...instance.origin import ORIGIN_KEY, Origin, earlier_logs_of, log_name
from ...instance.resizes import resized_from
from ...kafka.cluster import Cluster
from ...kafka.topics import Topic
from ..files.catalog import Catalog


def why_not_own(catalog: Catalog, cluster: Cluster, events: Topic) -> str | None:
    """A message with the cause and the remedy, or None if the archive may continue with this log."""
    owner, name, newest = catalog.instance_name(), cluster.settings.name, catalog.newest_of_a_topic()
    if newest is None:
        is_own = owner in (None, name)
    elif not (is_own := newest.log == log_name(events.id)):
        origins, resize = cluster.last_values(ORIGIN_KEY, Origin).values(), resized_from(cluster)
        earlier = {*earlier_logs_of(origins), *([log_name(resize.log_id)] if resize else [])}
        # A release that wrote format 1 of the archive stored only that a repair had happened.
        was_repaired = any(origin.follows_a_loss and not origin.earlier_logs for origin in origins)
        is_own = newest.log in earlier or (was_repaired and owner == name and not newest.flushes)
    if is_own:
        return None
    if owner == name:
        return (
            f"The archive at {catalog.storage.location} is that of an earlier {name}, which was deleted and made "
            "again: move it away, or give this one another `archive_path`."
        )
    return (
        f"The archive at {catalog.storage.location} is that of {owner}, not of {name}: "
        "give each instance its own `archive_path`, unless a resize into this one has ended."
    )
