"""JSON, to and from bytes."""

from typing import Final

import msgspec

NULL: Final = b"null"

# One spelling for each value, so that equal contents are equal bytes. msgspec keeps integers past 64 bits whole.
canonical_json: Final = msgspec.json.Encoder(order="sorted").encode
to_json: Final = msgspec.json.Encoder().encode
from_json: Final = msgspec.json.Decoder().decode
