"""What the user's own Python code has in common, wherever it runs: how it is found, and how its values are encoded."""

import sys
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Protocol

import msgspec

from ..errors import UsageError


class HasGeoInterface(Protocol):
    @property
    def __geo_interface__(self) -> Mapping[str, Any]: ...


GeoJson = Mapping[str, Any] | HasGeoInterface


def load_named(name: str, what: str) -> object:
    """The object that MODULE:NAME names. The module may be installed, or in the working folder."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        return resolve_name(name)
    except Exception as error:
        raise UsageError(f"Cannot load the {what} {name} ({error}): install it, or put it in this folder.") from None


def encode_members(members: Mapping[str, Any], what: str) -> bytes:
    """A JSON object of the members that are not None. Raises ValueError if a value has no JSON form."""
    given = {name: member for name, member in members.items() if member is not None}
    if "geometry" in given:
        given["geometry"] = getattr(given["geometry"], "__geo_interface__", given["geometry"])
    try:
        return _encode(given)
    except (TypeError, RecursionError) as error:
        raise ValueError(f"The {what} cannot be written as JSON ({error}): use plain values.") from None


def _to_builtin(value: Any) -> Any:
    """Convert what msgspec cannot encode: mappings that are not dicts, and NumPy's numbers and arrays."""
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")


_encode = msgspec.json.Encoder(enc_hook=_to_builtin, decimal_format="number").encode
