"""An instance's view of its Kafka cluster: its topics, their offsets, and the last values in its changelog."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from confluent_kafka import OFFSET_INVALID, IsolationLevel, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from ..core.faults import InvalidEvent
from ..core.formats.times import NS_PER_MS, parse_time
from ..core.result import reducer_of
from ..core.rules import Rules
from ..core.state.stored import CHECKPOINT_KEY, SETUP_KEY, Checkpoint, Setup, T, read_json
from ..errors import StreamAppError, UsageError
from ..settings import Settings
from .clients import DEADLINE_S, answer, code_of, connect
from .reading import Offsets, read_records, search
from .retry import retry, wait_for
from .topics import Topic, describe_topics, existing_topics

_LEADER_MOVING = (
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.FENCED_LEADER_EPOCH,  # A former leader answers with this code.
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError._TRANSPORT,
    KafkaError._NOENT,
)


class TopicMissing(StreamAppError):
    def __init__(self, role: str, name: str) -> None:
        super().__init__(role, name)
        self.role, self._name = role, name

    def __str__(self) -> str:
        remedy = "start a worker or run `stream-app topics`"
        if self.role == "crossings":
            remedy = "run `stream-app fences load`"
        elif reducer_of(self.role):
            remedy = "add that reducer to `reducers` and run `stream-app reduce`"
        return f"There is no topic {self._name}: {remedy}, or correct `name`."


class Cluster:
    def __init__(self, settings: Settings, admin: AdminClient | None = None) -> None:
        """If no `admin` client is given, connect one, and raise if no broker answers."""
        self.settings, self.admin = settings, connect(settings) if admin is None else admin

    def find_topic(self, name: str) -> Topic | None:
        return describe_topics(self.admin, [name]).get(name)

    def topic_if_any(self, role: str) -> Topic | None:
        return self.find_topic(self.settings.topic(role))

    def topic(self, role: str) -> Topic:
        return self.topics([role])[role]

    def topics(self, roles: Iterable[str]) -> dict[str, Topic]:
        """The instance's topics by role. A missing topic is an error, since a reader must not create topics."""
        roles = list(roles)
        topics = existing_topics(self.admin, self.settings, roles)
        if role := next((role for role in roles if role not in topics), None):
            raise TopicMissing(role, self.settings.topic(role))
        return topics

    def start_offsets(self, topic: Topic, only: Iterable[int] | None = None) -> Offsets:
        return self._list_offsets(topic, OffsetSpec.earliest(), only)  # type: ignore[no-untyped-call]

    def end_offsets(self, topic: Topic, only: Iterable[int] | None = None, *, stable: bool = False) -> Offsets:
        """The high watermarks, or with `stable` the last stable offsets, up to which a read never has to wait."""
        return self._list_offsets(topic, OffsetSpec.latest(), only, stable)  # type: ignore[no-untyped-call]

    def offset_range(self, topic: Topic, partition: int, *, stable: bool = False) -> tuple[int, int]:
        """One partition's start offset and end offset."""
        only = [partition]
        return self.start_offsets(topic, only)[partition], self.end_offsets(topic, only, stable=stable)[partition]

    def read_to_end(self, topic: Topic, starts: Offsets | None = None, *, stable: bool = False) -> Iterator[Message]:
        """The records up to the current `end_offsets`. With `starts`, only those partitions are read."""
        starts = self.start_offsets(topic) if starts is None else starts
        return read_records(self.settings, topic.name, starts, self.end_offsets(topic, starts, stable=stable))

    def next_timestamps(self, topic: Topic, starts: Offsets) -> dict[int, int]:
        """The timestamp of the first committed record at or after `starts`, for each partition that has one."""
        ends = self.end_offsets(topic, starts, stable=True) if starts else {}
        found = search(self.settings, topic.name, starts, ends, forwards=True)
        return {partition: messages[0].timestamp()[1] for partition, messages in found.items()}

    def resolve_offsets(self, topic: Topic, place: str, *, others: str = "start") -> Offsets:
        """The offsets for "start", "end", a time (the first record at or after it) or "partition:offset,...".

        A partition that the list leaves out gets the offset for `others`, which is "start" or "end".
        """
        if place in ("start", "end"):
            return self.start_offsets(topic) if place == "start" else self.end_offsets(topic)
        if is_offset_list(place):
            listed = {int(number): int(offset) for number, offset in (item.split(":") for item in place.split(","))}
            if max(listed) >= topic.partitions:
                raise UsageError(f"{topic.name} has no partition {max(listed)}: use 0 to {topic.partitions - 1}.")
            return self.resolve_offsets(topic, others) | listed
        try:
            return self.offsets_at(topic, -(-parse_time(place, self.settings.rules.zone) // NS_PER_MS))
        except InvalidEvent:
            remedy = "write start, end, a time, or partition:offset,..."
            raise UsageError(f"{place!r} is no place in a topic: {remedy}") from None

    def offsets_at(self, topic: Topic, time_ms: int) -> Offsets:
        """The offset of each partition's first record at or after this time, or its end offset if there is none."""
        ends = self.end_offsets(topic)
        found = self._list_offsets(topic, OffsetSpec.for_timestamp(min(max(0, time_ms), 2**62)))
        return {partition: ends[partition] if offset < 0 else offset for partition, offset in found.items()}

    def closes_within(self, topics: Iterable[Topic], timeout_s: float, only: Collection[int] | None = None) -> bool:
        """Whether the transactions that are now open in these topics, or in `only` these partitions, end in time."""
        ends = [(topic, self.end_offsets(topic, only)) for topic in topics]

        def is_stable(topic: Topic, end: Offsets) -> bool:
            return all(offset >= end[number] for number, offset in self.end_offsets(topic, only, stable=True).items())

        return wait_for(lambda: all(is_stable(topic, end) for topic, end in ends), timeout_s, every_s=0.02)

    def checkpoints(self) -> dict[int, Checkpoint]:
        return self.last_values(CHECKPOINT_KEY, Checkpoint)

    def setups(self) -> dict[int, Setup]:
        """Each partition's setup. A setup is written only when it changes, so this may read the whole changelog."""
        return self.last_values(SETUP_KEY, Setup)

    def workers_rules(self) -> Rules:
        """The rules in the workers' last checkpoint, or the rules of the settings if no worker has run."""
        return next((one.rules for one in self.checkpoints().values() if one.rules), self.settings.rules)

    def last_values(self, key: bytes, kind: type[T], only: Collection[int] | None = None) -> dict[int, T]:
        """A key's last committed value in each partition of the changelog that has one."""
        records = self.last_records(key, only)
        return {number: read_json(message.value() or b"", kind) for number, message in records.items()}

    def last_records(
        self, key: bytes | None, only: Collection[int] | None = None, role: str = "changelog"
    ) -> dict[int, Message]:
        """A `key` of None matches every record."""
        changelog = self.topic(role)
        starts, ends = self.start_offsets(changelog, only), self.end_offsets(changelog, only, stable=True)
        found = search(self.settings, changelog.name, starts, ends, key)
        return {partition: messages[-1] for partition, messages in found.items()}

    def _list_offsets(
        self, topic: Topic, spec: OffsetSpec, only: Iterable[int] | None = None, stable: bool = False
    ) -> Offsets:
        request = {TopicPartition(topic.name, partition): spec for partition in only or range(topic.partitions)}
        isolation = IsolationLevel.READ_COMMITTED if stable else IsolationLevel.READ_UNCOMMITTED

        def ask() -> Offsets:
            futures = self.admin.list_offsets(request, isolation_level=isolation, request_timeout=DEADLINE_S)
            try:
                offsets = {one.partition: answer(future).offset for one, future in futures.items()}
                # librdkafka returns this offset, and no error, if a leader dies or hangs during the request.
                if OFFSET_INVALID in offsets.values():
                    raise KafkaException(KafkaError(KafkaError._TRANSPORT, f"a leader of {topic.name} gave no answer"))
                return offsets
            except KafkaException:
                with suppress(KafkaException):  # Refresh the metadata, or the retry would ask the same leaders.
                    self.admin.list_topics(topic.name, timeout=1)
                raise

        return retry(ask, lambda error: code_of(error) in _LEADER_MOVING, DEADLINE_S)


def is_offset_list(place: str) -> bool:
    return all(re.fullmatch(r" *\d{1,9} *: *\d{1,18} *", item) for item in place.split(","))
