"""The job as users of Quix Streams and Faust write it: a buffer in each feature's own state.

Neither has timers or a scan of keys, so only a feature's next event releases its last.
"""

from datetime import datetime
from typing import Any

DELAY_S = 5


def new_state() -> dict[str, Any]:
    return {"held": [], "t": 0, "revision": 0, "last": None}


def reorder(event: dict[str, Any], state: dict[str, Any]) -> list[dict[str, Any]]:
    """Hold the event, and return the revisions that are then due."""
    feature = {
        "type": "Feature",
        "id": event["feature_id"],
        "geometry": event["geometry"],
        "properties": event["properties"],
        "observed_at": event["observed_at"],
    }
    held = state["held"]
    held.append([datetime.fromisoformat(event["observed_at"]).timestamp(), feature])
    held.sort(key=lambda entry: entry[0])
    watermark, due = held[-1][0] - DELAY_S, []
    while held[0][0] <= watermark:
        seconds, feature = held.pop(0)
        if seconds > state["t"]:
            state["t"], state["last"], state["revision"] = seconds, feature, state["revision"] + 1
            due.append({**feature, "revision": state["revision"]})
    return due
