"""Recognises the dead letters that an erasure covers.

Kafka keeps them until retention, but every command skips them.
"""

from functools import cache

from ...core.formats.times import NS_PER_MS
from ...instance.erasures import Erasures
from ...kafka.cluster import Cluster
from .record import Letter, feature_of, observed_ns_of


class ErasedLetters:
    def __init__(self, cluster: Cluster, erasures: Erasures) -> None:
        self._erasures, self._settings = erasures, cluster.settings
        self._offsets_after = cache(lambda time_ms: cluster.offsets_at(cluster.topic("events"), time_ms + 1))

    def has(self, written_ms: int, letter: Letter) -> bool:
        """Whether the refused record arrived before its feature's erasure, or is dated within the erased period."""
        erased = self._erasures.get(feature_of(letter) or "") if self._erasures else None
        if erased is None:
            return False
        observed_ns = observed_ns_of(letter, self._settings.rules)
        if written_ms * NS_PER_MS <= erased.until_ns or (observed_ns is not None and observed_ns <= erased.until_ns):
            return True
        # A lagging worker writes the dead letter long after the record arrived, so compare the offsets instead.
        is_of_the_log = letter["stage"] == "core" and letter["topic"] == self._settings.topic("events")
        return is_of_the_log and bool(letter["offset"] < self._offsets_after(erased.append_ms)[letter["partition"]])
