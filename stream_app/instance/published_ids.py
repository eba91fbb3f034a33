"""The ids of all features that an instance has published. `state` drops a deleted feature; the changelog keeps it."""

from collections.abc import Iterator
from itertools import islice

from ..core.state.features import feature_decoder
from ..core.state.stored import FEATURE, unpack
from ..kafka.clients import suppress_forbidden
from ..kafka.cluster import Cluster
from .row_parts import whole_changes

_BATCH = 10_000


def published_ids(cluster: Cluster) -> Iterator[list[str]]:
    """Yield the ids in batches, some of them more than once. Reads the whole changelog.

    No batch is yielded if no worker has committed, if the login may not read the changelog, or if the changelog may
    lack ids because of `forget_after` or a restore.
    """
    with suppress_forbidden():
        changelog = cluster.topic_if_any("changelog")
        if changelog is None or any(one.revision_floor for one in cluster.checkpoints().values()):
            return
        changes = whole_changes(cluster.read_to_end(changelog, stable=True))
        while batch := list(islice(changes, _BATCH)):
            features = ((key, value) for key, value in batch if key.startswith(FEATURE) and value is not None)
            yield [key[1:].decode() for key, value in features if unpack(feature_decoder, value).revision]
