"""A position in a topic as the id of an event. Any server of the instance can resume from it."""

import re

from ...kafka.reading import Offsets
from ...ways_out.following import StatePosition
from ...ways_out.following.steps import reaches

# The topic's id, the second at which the reader was last caught up, and the next offset of each partition.
_ID = re.compile(r"([\w+/-]{22})\.(\d{1,12})((?:\.\d{1,18})+)", re.ASCII)
# Kafka writes a topic's id in the base64 that a URL can hold, and librdkafka in the other one.
_FOR_URL, _FROM_URL = str.maketrans("+/", "-_"), str.maketrans("-_", "+/")


def event_id(position: StatePosition) -> str:
    return id_start(position) + ".".join(str(offset) for _, offset in sorted(position.offsets.items()))


def id_start(position: StatePosition) -> str:
    """The part of an id before its offsets."""
    return f"{position.topic_id.translate(_FOR_URL)}.{position.as_of_ms // 1000}."


def position_of(text: str) -> StatePosition | None:
    if (found := _ID.fullmatch(text)) is None:
        return None
    offsets: Offsets = dict(enumerate(map(int, found[3][1:].split("."))))
    return StatePosition(found[1].translate(_FROM_URL), offsets, int(found[2]) * 1000)


def is_same_place(one: StatePosition, other: StatePosition) -> bool:
    return one.topic_id == other.topic_id and one.offsets == other.offsets


def has_reached(position: StatePosition, goal: StatePosition) -> bool:
    is_comparable = position.topic_id == goal.topic_id and len(position.offsets) == len(goal.offsets)
    return is_comparable and reaches(position.offsets, goal.offsets)
