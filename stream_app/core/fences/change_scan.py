"""Finds the crossings that adding, redrawing or removing a fence causes. The partition reads no record meanwhile."""

from typing import Final

from ..outcomes import OutcomeWriter
from .crossings import CrossingDetector

_STEP: Final = 512


class FenceChangeScan:
    """The scan's position is not stored: after a restart it starts over, and features already done give no crossing."""

    def __init__(self, fence_id: str, crossings: CrossingDetector, outcomes: OutcomeWriter) -> None:
        self._fence_id, self._crossings, self._outcomes = fence_id, crossings, outcomes
        self._feature_ids = crossings.fences.affected_by(fence_id, outcomes.features)
        self._done = 0

    def run(self, size_max: int) -> bool:
        """Continue the scan. Returns False if the result filled before the scan ended."""
        outcomes = self._outcomes
        while feature_ids := self._feature_ids[self._done : self._done + _STEP]:
            outcomes.features.load(feature_ids)
            for feature_id in feature_ids:
                if outcomes.result.size > size_max:
                    return False
                feature = outcomes.features.get(feature_id)
                outcomes.visit(feature)
                self._done += 1
                try:
                    move = self._crossings.after_change(self._fence_id, feature)
                except Exception as error:
                    outcomes.skip(error)
                else:
                    outcomes.cross(feature, move)
        self._crossings.fences.end_change()
        return True
