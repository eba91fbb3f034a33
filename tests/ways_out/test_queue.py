import json
import signal
from contextlib import ExitStack
from random import Random

import pytest
from confluent_kafka import AcknowledgeType

from stream_app import StreamAppError, WorkQueue
from tests.docs.examples import example
from tests.support.instance import wait_for
from tests.ways_out.support import spawn_python

# Holds its first job until the file named by its argument exists.
HOLDER = """
import pathlib, sys, time
from stream_app import WorkQueue
with WorkQueue("q", visibility_timeout=3, max_attempts=2) as queue:
    job = queue.receive()
    print("holding", job.revision.id, job.attempt, flush=True)
    while not pathlib.Path(sys.argv[1]).exists():
        time.sleep(0.05)
    print("acknowledged:", job.acknowledge(), flush=True)
"""


def test_consumers_share_one_batch_a_revision_at_a_time(instance, state):
    state.put("before")
    with ExitStack() as stack:
        one, two = (stack.enter_context(WorkQueue("q", instance.settings, start="end")) for _ in range(2))
        state.abort("never")
        state.put(*(f"f{n}" for n in range(39)))
        state.delete("f0")
        done = []
        for _ in range(20):
            jobs = [one.receive(60), two.receive(60)]  # The first holds its job, and no other, while the second asks.
            assert [(job.attempt, job.acknowledge()) for job in jobs] == [(1, True), (1, True)]
            done += [job.revision for job in jobs]
        assert one.receive(0.3) is None
    assert sorted((revision.id, revision.revision) for revision in done) == sorted(state.written[1:])
    assert [revision.id for revision in done if revision.deleted] == ["f0"]
    places = {(message.partition(), message.offset()): message.key().decode() for message in instance.messages("state")}
    assert all(places[revision.partition, revision.offset] == revision.id for revision in done)


def test_the_example_dead_letters_after_the_last_attempt(instance, state):
    state.put("good", address="Main Street")
    state.put("bad")
    consumer = spawn_python(instance, example("reading.md", "WorkQueue"))
    (letter,) = wait_for(lambda: instance.records("dead-letter"))
    assert (letter["reason"], letter["stage"], letter["queue"]) == ("attempts_exhausted", "queue", "geocode")
    assert "after attempt 3 (it has no 'address')" in letter["message"]
    assert json.loads(letter["value"]) == state.features["bad"]
    assert wait_for(consumer.log.read_text) == "good Main Street attempt 1\n"


@pytest.mark.long
def test_a_frozen_and_a_killed_consumer_lose_nothing(instance, state):
    state.put("a")
    frozen = spawn_python(instance, HOLDER, "thaw")
    wait_for(lambda: "holding a 1" in frozen.log.read_text())
    frozen.send_signal(signal.SIGSTOP)
    killed = spawn_python(instance, HOLDER, "never")
    wait_for(lambda: "holding a 2" in killed.log.read_text())
    killed.kill()  # On the last attempt, where Kafka alone would drop it.
    state.put("b")
    # This consumer has a longer timeout, since a stall must not make its acknowledgement late.
    with WorkQueue("q", instance.settings, visibility_timeout=20, max_attempts=2) as queue:
        handled = set()

        def work():
            if (job := queue.receive(0.2)) and job.acknowledge():
                handled.add(job.revision.id)
            return handled and instance.records("dead-letter")

        (letter,) = wait_for(work)
    assert handled == {"b"} and letter["key"] == "a" and "died" in letter["message"]
    (instance.folder / "thaw").touch()
    frozen.send_signal(signal.SIGCONT)
    wait_for(lambda: "acknowledged: False" in frozen.log.read_text())
    assert "too late" in frozen.log.read_text()


def test_a_revision_far_larger_than_a_fetch_comes_whole(instance, state):
    state.put("large", text=Random(1).randbytes(2**21).hex())
    with WorkQueue("q", instance.settings) as queue:
        assert queue.receive(60).revision.__geo_interface__ == state.features["large"]


def test_more_attempts_than_kafkas_limit_are_all_made(instance, state):
    state.put("a")
    with WorkQueue("q", instance.settings, max_attempts=12) as queue:
        assert [queue.receive(60).attempt for _ in range(12)] == list(range(1, 13))
    assert len(instance.records("dead-letter")) == 1


def test_deliveries_that_reach_no_one_cost_one_attempt_together(instance, state):
    """As when a process with several consumers dies, and Kafka tries one of its connections after another."""
    state.put("a")
    with WorkQueue("q", instance.settings) as queue:
        counts = []
        while len(counts) < 4:
            for message in queue._consumer.poll(0.2):
                is_job = message.key() == b"a"
                counts += [message.delivery_count()] * is_job
                queue._answer(message, AcknowledgeType.RELEASE if is_job else AcknowledgeType.ACCEPT)
        job = queue.receive(60)
        assert (counts, job.attempt, job.acknowledge()) == ([1, 2, 3, 4], 2, True)
    assert instance.records("dead-letter") == []


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"name": "a b"}, "name is wrong"),
        ({"max_attempts": 0}, "from 1"),
        ({"visibility_timeout": 3600}, "brokers' limits"),
    ],
)
def test_wrong_arguments_are_explained(instance, arguments, expected):
    instance.create_topics()
    with pytest.raises(StreamAppError, match=expected):
        WorkQueue(**{"name": "q", "settings": instance.settings} | arguments)


def test_the_queue_has_no_transaction_markers_which_would_stall_its_group(instance, state):
    state.put(*(f"f{n}" for n in range(250)))
    with WorkQueue("q", instance.settings) as queue:
        assert all(queue.receive(60).acknowledge() for _ in range(250))
    offsets = [message.offset() for message in instance.messages("queue.q")]
    assert offsets == list(range(len(offsets))) and len(offsets) > 250
