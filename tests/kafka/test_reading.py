import pytest
from confluent_kafka import KafkaException

from stream_app import read_revisions
from stream_app.kafka.reading import read, search
from tests.ways_in.support import Foreign
from tests.ways_out.support import State


def test_a_search_finds_the_nearest_match_of_each_partition_however_far_it_is(instance):
    topic = Foreign(instance, 3)
    for offset in range(600):
        topic.put(b"", "wanted" if offset in (20, 300) else "other", 0)
        topic.put(b"", "wanted" if offset in (0, 599) else "other", 1)
        topic.put(b"", "other", 2)
    topic.flush()

    def offsets(**options):
        starts, ends = dict.fromkeys(range(3), 0), dict.fromkeys(range(3), 600)
        found = search(instance.settings, topic.name, starts, ends, b"wanted", **options)
        return {partition: [message.offset() for message in messages] for partition, messages in found.items()}

    assert offsets() == {0: [20, 300], 1: [599]}
    assert offsets(forwards=True) == {0: [20], 1: [0]}


def test_the_reached_offsets_pass_markers_and_stop_at_the_end_of_the_range(instance):
    state = State(instance)
    for _ in range(3):
        state.put("a")  # A record and a marker.
    (partition,) = {message.partition() for message in instance.messages("state")}
    for end, offsets in ((2, [0]), (3, [0, 2]), (6, [0, 2, 4])):
        reached = {}
        batches = read(instance.settings, state.topic, {partition: 0}, {partition: end}, reached=reached)
        assert ([message.offset() for batch in batches for message in batch], reached) == (offsets, {partition: end})


def test_a_reader_raises_at_a_batch_that_it_cannot_decode_and_does_not_stand_still(kafka, instance):
    state = State(instance)
    state.put("a", text="x" * 10_000)
    state.put("a")
    (partition,) = {message.partition() for message in instance.messages("state")}
    (segment,) = (kafka.folder / "node-0" / f"{state.topic}-{partition}").glob("*.log")
    lz4_magic = segment.read_bytes().index(b"\x04\x22\x4d\x18")
    with segment.open("r+b") as file:
        file.seek(lz4_magic)
        file.write(b"\0")
    with pytest.raises(KafkaException, match="Decompression"):
        list(read_revisions(instance.settings))
