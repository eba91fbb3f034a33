"""A Feature as a GIS needs it, which shows its properties and none of its other members."""

from typing import Any

_SHOWN = ("observed_at", "revision", "valid_from", "valid_until", "op")


def with_columns(feature: dict[str, Any]) -> dict[str, Any]:
    """With the id, the times, any revision and any delete among the properties. A property of the same name wins."""
    own = {"feature_id": feature["id"]} | {name: feature[name] for name in _SHOWN if name in feature}
    return feature | {"properties": own | (feature["properties"] or {})}
