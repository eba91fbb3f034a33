"""Prepares WKT and WKB for GEOS: limits their nesting depth, and converts their types to those that GeoJSON has.

A curved type, such as a MultiSurface, often has only straight edges. It is then converted to its linear counterpart.
"""

import re
import struct
from itertools import accumulate

from ...core.faults import InvalidEvent, Reason
from ...core.formats.parse import MAX_DEPTH

_NO_SUCH_TYPE = "GeoJSON has no such type, so turn curves into lines"
_POINT, _LINE, _POLYGON, _COMPOUND_CURVE, _CURVE_POLYGON = 1, 2, 3, 9, 10
_PLAIN_CODES = {code: code for code in range(1, 8)} | {_COMPOUND_CURVE: _LINE, _CURVE_POLYGON: _POLYGON, 11: 5, 12: 6}
_PLAIN_NAMES = {
    "COMPOUNDCURVE": "LINESTRING", "CURVEPOLYGON": "POLYGON",
    "MULTICURVE": "MULTILINESTRING", "MULTISURFACE": "MULTIPOLYGON",
}  # fmt: skip
_CURVED = re.compile(rf"({'|'.join(_PLAIN_NAMES)}) ?([ZM]*) ?(?=\()")
_COMPOUND = re.compile(r"COMPOUNDCURVE[ ZM]*\( ?((?:\([^()]*\)[, ]*)+)\)")


def plain_wkt(text: str) -> str:
    if any(depth > MAX_DEPTH for depth in accumulate(1 if one == "(" else -1 for one in re.findall(r"[()]", text))):
        raise _too_deep()
    if not _CURVED.match(text[:20].upper()):
        return text
    text = " ".join(text.upper().split())
    if "CIRCULARSTRING" in text or (outer := _CURVED.match(text)) is None:
        raise ValueError(_NO_SUCH_TYPE)
    # Each part of a compound curve starts with the last position of the one before.
    joined = _COMPOUND.sub(lambda found: re.sub(r"\)[, ]*\([^,()]*", "", found[1]), text)
    return f"{_PLAIN_NAMES[outer[1]]} {outer[2]} {re.sub(r'[A-Z]{4,}[ ZM]*(?=[(])', '', joined)}"


def plain_wkb(data: bytes) -> bytes:
    head, body, _ = _part(data, 0, 1)
    return head + body


def _part(data: bytes, start: int, depth: int) -> tuple[bytes, bytes, int]:
    """Convert the geometry at `start`. Returns its new header, its new body, and the offset at which it ends."""
    if depth > MAX_DEPTH:
        raise _too_deep()
    order = data[start : start + 1]
    if (integer := {b"\0": ">I", b"\1": "<I"}.get(order)) is None:
        raise ValueError("it is not well-known binary")
    (code,) = struct.unpack_from(integer, data, start + 1)
    # ISO WKB marks Z and M in the thousands. EWKB uses high bits for Z, M and the SRID.
    iso, kind = divmod(code & 0xFFFF, 1000)
    if kind not in _PLAIN_CODES:
        raise ValueError(_NO_SUCH_TYPE)
    size = 8 * (2 + (bool(code & 1 << 31) or iso in (1, 3)) + (bool(code & 1 << 30) or iso in (2, 3)))
    body = start + (9 if code & 1 << 29 else 5)
    head = order + struct.pack(integer, code - kind + _PLAIN_CODES[kind]) + data[start + 5 : body]
    if kind == _POINT:
        return head, data[body : body + size], body + size
    count, at = (1, body) if kind == _LINE else (struct.unpack_from(integer, data, body)[0], body + 4)
    if kind in (_LINE, _POLYGON):
        for _ in range(count):
            at += 4 + size * struct.unpack_from(integer, data, at)[0]
        return head, data[body:at], at
    parts = []
    for number in range(count):
        part_head, part, at = _part(data, at, depth + 1)
        if kind not in (_COMPOUND_CURVE, _CURVE_POLYGON):
            part = part_head + part
        elif part_head[:1] != order or (struct.unpack_from(integer, part_head, 1)[0] & 0xFFFF) % 1000 != _LINE:
            raise ValueError("a part of its curve is no line")
        elif kind == _COMPOUND_CURVE:
            part = part[4 + size * bool(number) :]
        parts.append(part)
    whole = b"".join(parts)
    return head, struct.pack(integer, len(whole) // size if kind == _COMPOUND_CURVE else count) + whole, at


def _too_deep() -> InvalidEvent:
    """The depth is checked here because GEOS recurses without a limit, and would crash the process."""
    return InvalidEvent(Reason.TOO_DEEP, f"The geometry nests more than {MAX_DEPTH} levels deep: flatten it.")
