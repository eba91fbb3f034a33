"""How records become fences."""

from typing import Literal

from .kinds import SettingsGroup, Text, setting
from .mapping import Files, RecordMapping

_OF_EVENTS_ONLY = (
    "time_field", "fixed_time", "time_format", "date_order", "clock_change", "min_time", "version_field", "id_from_key",
)  # fmt: skip


class FenceMapping(RecordMapping, Files):
    """The settings that a file of fences has for itself, apart from those of the events."""


# `run` and `visits` have a flag for each of these, such as --fence-id-field.
FENCE_FLAGS = tuple(name for name in (*RecordMapping.model_fields, *Files.model_fields) if name not in _OF_EVENTS_ONLY)


class Circles(SettingsGroup):
    fence_radius_field: Text | None = setting(
        None, "The property with a circular fence's radius.", metavar="FIELD", example='"range"'
    )
    fence_radius_unit: Literal["m", "km", "ft", "yd", "mi", "nmi"] | None = setting(
        None, "The unit of a radius that is a bare number.", example='"km"'
    )
