"""Detects, from its many ties, a source that should be sent as snapshots."""

from collections.abc import Mapping

_TIES_MIN, _TIES_SHARE = 10, 0.01


def advice_on_ties(counts: Mapping[str, int], ties: str) -> str | None:
    """The warning that `run` and `status` give, or None. There is none if the user has set `ties` to arrival order."""
    tied, events = counts.get("tie", 0), counts.get("applied", 0) + counts.get("stale", 0)
    if ties != "content" or tied < max(_TIES_MIN, _TIES_SHARE * events):
        return None
    return (
        f"Many ties: {tied:,} events had the time of another for their feature, but other content, so the older may "
        "have won. If the source edits features without changing their time, send it with --snapshot, or set `ties` "
        'to "last".'
    )
