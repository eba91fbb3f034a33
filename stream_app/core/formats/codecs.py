"""The JSON encoders and the decoder. All work on bytes."""

from typing import Final

import msgspec

NULL: Final = b"null"

# `canonical_json` sorts keys, so that equal values are equal bytes. msgspec keeps integers beyond 64 bits exact.
canonical_json: Final = msgspec.json.Encoder(order="sorted").encode
to_json: Final = msgspec.json.Encoder().encode
from_json: Final = msgspec.json.Decoder().decode
from_json_lines: Final = msgspec.json.Decoder().decode_lines
