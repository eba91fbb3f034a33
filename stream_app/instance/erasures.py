"""The erasures that an instance's workers have committed. The changelog keeps them forever."""

from collections.abc import Collection

from ..core.state.features import feature_decoder
from ..core.state.stored import FEATURE, Erased, unpack
from ..kafka.cluster import Cluster
from ..kafka.reading import Offsets
from .row_parts import whole_changes

Erasures = dict[str, Erased]  # By feature id.


def stored_erasures(cluster: Cluster, only: Collection[int] | None = None) -> Erasures:
    """The erasures of all partitions, or of `only` these. Reads the changelog of each partition that has had one."""
    numbers = [n for n, one in cluster.checkpoints().items() if one.erasures and (only is None or n in only)]
    return erasures_since(cluster, cluster.start_offsets(cluster.topic("changelog"), numbers)) if numbers else {}


def erasures_since(cluster: Cluster, starts: Offsets) -> Erasures:
    """The erasures of the features that were written to the changelog at or after these offsets."""
    found = {}
    for key, value in whole_changes(cluster.read_to_end(cluster.topic("changelog"), starts, stable=True)):
        if key.startswith(FEATURE) and value is not None:
            tracking = unpack(feature_decoder, value).tracking
            if tracking is not None and tracking.erased is not None:
                found[key[1:].decode()] = tracking.erased
    return found
