"""Parses the control records that workers write. Any producer can write to the log, so they are validated too."""

from typing import Final

import msgspec

from ..faults import InvalidEvent, Reason, too_large
from .codecs import to_json
from .schemas import ENVELOPE_BYTES, TELL_PREFIX, Control, ReferenceView
from .values import decode_object, to_feature_id

_decode_control: Final = msgspec.json.Decoder(Control).decode


def is_tell(value: bytes, size_max: int) -> bool:
    """Whether an oversized record could be a worker's `tell`. Escaping can double the size of the view inside it."""
    return value.startswith(TELL_PREFIX) and len(value) <= 2 * (size_max + ENVELOPE_BYTES)


def to_control(value: bytes, size_max: int) -> Control:
    try:
        control = _decode_control(value)
        if control.control != "tick":
            to_feature_id(control.target)
    except (ValueError, InvalidEvent):
        raise bad_control() from None
    if control.view != "null":
        control.view = _checked_view(control.view.encode(), size_max).decode()
    return control


def bad_control() -> InvalidEvent:
    return InvalidEvent(
        Reason.BAD_FIELD, "`control` is for the workers' own records: send an event with a `feature_id`."
    )


def _checked_view(text: bytes, size_max: int) -> bytes:
    """The view, validated and encoded again. Encoding can lengthen a number such as 1e15, so the size is rechecked."""
    if len(text) > size_max + ENVELOPE_BYTES:
        raise too_large("The referenced feature", len(text), size_max)
    try:
        view = msgspec.convert(decode_object(text), ReferenceView)
    except (msgspec.ValidationError, InvalidEvent):
        raise bad_control() from None
    if (size := len(to_json(view.properties))) > size_max:
        raise too_large("The referenced feature, written out,", size, size_max)
    return to_json(view)
