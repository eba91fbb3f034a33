"""How `max_record_size` and a topic's `max.message.bytes` bound each other."""

from ..core.formats.revisions import revision_bytes_max
from ..core.formats.schemas import ENVELOPE_BYTES
from ..core.rules import MIB
from ..settings import Settings

# A producer joins small records into batches of up to this size, and a topic's limit applies to the batch.
BATCH_BYTES_MAX = 1_000_000
# A truncated reference keeps its name and its target's id, which JSON escapes can make 6 KiB long.
_CUT_REFERENCE_BYTES = 8 * 1024


def message_bytes_max(settings: Settings) -> int:
    """The `max.message.bytes` to request. It leaves room to spare, so that changelog rows rarely need splitting."""
    return max(4 * int(settings.max_record_size), 16 * MIB) + MIB


def message_bytes_needed(record_bytes: int, references: int = 0) -> int:
    """The `max.message.bytes` that fits the core's longest output, a revision, with its key and Kafka's framing."""
    cut = 2 * record_bytes + ENVELOPE_BYTES + references * _CUT_REFERENCE_BYTES
    return max(BATCH_BYTES_MAX, max(revision_bytes_max(record_bytes), cut) + ENVELOPE_BYTES)


def record_bytes_allowed(message_bytes: int) -> int:
    """The highest `max_record_size` that topics with this limit can carry, in whole KiB."""
    return (message_bytes - 2 * ENVELOPE_BYTES) // 4096 * 1024


def message_bytes_min(settings: Settings) -> int:
    """The lowest acceptable `max.message.bytes`. If `max_record_size` is not set, it shrinks to fit the topics."""
    is_set = "max_record_size" in settings.model_fields_set
    return message_bytes_needed(int(settings.max_record_size) if is_set else 0, len(settings.references))
