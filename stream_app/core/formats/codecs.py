"""JSON, to and from bytes."""

import msgspec

NULL = b"null"

# One spelling for each value, so that equal contents are equal bytes. msgspec keeps integers past 64 bits whole.
canonical_json = msgspec.json.Encoder(order="sorted").encode
to_json = msgspec.json.Encoder().encode
from_json = msgspec.json.Decoder().decode
