"""The workers' own records. Anyone may write to the log, so they are checked as an event is."""

from typing import Final

import msgspec

from ..faults import InvalidEvent, Reason, too_large
from .codecs import to_json
from .schemas import ENVELOPE_BYTES, Control, View
from .values import decode_object, to_feature_id

_decode_control: Final = msgspec.json.Decoder(Control).decode


def is_tell(value: bytes, size_max: int) -> bool:
    """Whether it could be a worker's `tell`, whose view is JSON within a string and so up to twice its own size."""
    return value.startswith(b'{"control":"tell"') and len(value) <= 2 * (size_max + ENVELOPE_BYTES)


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
    """The view as it is stored and published. Written again, a number such as 1e15 can be four times as long."""
    if len(text) > size_max + ENVELOPE_BYTES:
        raise too_large("The referenced feature", len(text), size_max)
    try:
        view = msgspec.convert(decode_object(text), View)
    except (msgspec.ValidationError, InvalidEvent):
        raise bad_control() from None
    if (size := len(to_json(view.properties))) > size_max:
        raise too_large("The referenced feature, written out,", size, size_max)
    return to_json(view)
