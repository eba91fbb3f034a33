"""Reads a point's position from its canonical JSON, without a geometry library."""

from typing import Final

import msgspec

_START: Final = b'{"type":"Point","coordinates":'
_decode: Final = msgspec.json.Decoder(list[float]).decode


def point_of(geometry: bytes) -> list[float] | None:
    """The position, or None for an empty point or any other type of geometry.

    >>> point_of(b'{"type":"Point","coordinates":[13.4,52.5]}'), point_of(b"null")
    ([13.4, 52.5], None)
    """
    if not geometry.startswith(_START):
        return None
    position: list[float] = _decode(geometry[len(_START) : -1])
    return position or None
