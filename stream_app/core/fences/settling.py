"""A fence that was added, redrawn or removed gives its crossings before the partition reads on."""

from typing import Final

from ..faults import as_fault
from ..outcomes import OutcomeWriter
from ..state.features import Feature
from .crossings import Crossings

_STEP: Final = 512


class Settling:
    """It stores no place: after a restart it goes over the settled features again, and finds nothing to do for them."""

    def __init__(self, fence_id: str, crossings: Crossings, outcomes: OutcomeWriter) -> None:
        self._fence_id, self._crossings, self._outcomes = fence_id, crossings, outcomes
        self._feature_ids = crossings.fences.concerned_by(fence_id)
        self._done = 0

    def run(self, size_max: int) -> bool:
        """False if the result filled first."""
        outcomes = self._outcomes
        while feature_ids := self._feature_ids[self._done : self._done + _STEP]:
            outcomes.features.load(feature_ids)
            features = [outcomes.features.get(feature_id) for feature_id in feature_ids]
            for feature, meets in zip(features, self._meeting(features), strict=True):
                if outcomes.result.size > size_max:
                    return False
                outcomes.visit(feature)
                self._done += 1
                try:
                    if meets is None:
                        (meets,) = self._crossings.meeting(self._fence_id, [feature])
                    move = self._crossings.after_change(self._fence_id, feature, meets)
                except Exception as error:
                    outcomes.skip(error)
                else:
                    outcomes.cross(feature, move)
        self._crossings.fences.on_settled()
        return True

    def _meeting(self, features: list[Feature]) -> list[bool | None]:
        try:
            return list(self._crossings.meeting(self._fence_id, features))
        except Exception as error:
            as_fault(error)
            return [None] * len(features)  # Each is then tested alone, so that only the one at fault is skipped.
