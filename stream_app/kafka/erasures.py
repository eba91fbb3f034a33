"""The erasures that an instance's workers have committed. The changelog keeps them for good."""

from collections.abc import Collection

import msgspec

from ..core.state.stored import FEATURE, Erased, StoredFeature, unpack
from .cluster import Cluster
from .reading import Offsets, read
from .row_parts import whole_changes

Erasures = dict[str, Erased]  # By feature id.

_decoder = msgspec.msgpack.Decoder(StoredFeature)


def stored_erasures(cluster: Cluster, only: Collection[int] | None = None) -> Erasures:
    """Of all partitions, or of `only` these. It reads the changelog of each partition that has ever had one."""
    numbers = [n for n, one in cluster.checkpoints().items() if one.erasures and (only is None or n in only)]
    return erasures_since(cluster, cluster.start_offsets(cluster.topic("changelog"), numbers)) if numbers else {}


def erasures_since(cluster: Cluster, starts: Offsets) -> Erasures:
    """Of the features that were written to the changelog at or after these offsets."""
    changelog, found = cluster.topic("changelog"), {}
    ends = cluster.end_offsets(changelog, list(starts), stable=True)
    for key, value in whole_changes(read(cluster.settings, changelog.name, starts, ends)):
        if key.startswith(FEATURE) and value is not None:
            tracking = unpack(_decoder, value).tracking
            if tracking is not None and tracking.erased is not None:
                found[key[1:].decode()] = tracking.erased
    return found
