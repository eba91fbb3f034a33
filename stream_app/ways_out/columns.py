"""Copying a Feature's id and times into its properties, because a GIS shows only properties as columns."""

from typing import Any

_SHOWN = ("observed_at", "revision", "valid_from", "valid_until", "op")
OWN_COLUMNS = ("feature_id", *_SHOWN)


def end_deletes_at_once(row: dict[str, Any]) -> None:
    """Make a timeline's delete valid for no time. A GIS would otherwise count its feature until the next entry."""
    if row.get("op") == "delete" and "valid_from" in row:
        row["valid_until"] = row["valid_from"]


def with_columns(feature: dict[str, Any]) -> dict[str, Any]:
    """Add the id, the times, `revision` and `op` to the properties. An existing property of the same name is kept."""
    own = {"feature_id": feature.get("feature_id", feature["id"])} | {
        name: feature[name] for name in _SHOWN if name in feature
    }
    end_deletes_at_once(own)
    return feature | {"properties": own | (feature["properties"] or {})}
