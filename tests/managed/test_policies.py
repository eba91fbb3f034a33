"""Instances on a real broker whose policy caps messages and refuses topic settings."""

import base64
import json
import random
import urllib.request
from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from stream_app import Sender
from stream_app.core.faults import Reason
from stream_app.errors import StreamAppError
from stream_app.instance.row_parts import PART
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.topic_config import update_config
from stream_app.kafka.topic_setup import ensure_topics, sized_to_topics
from stream_app.ways_out.dead_letters import DeadLetters
from stream_app.ways_out.following import follow
from tests.operate.support import address_of
from tests.support.events import event
from tests.support.instance import wait_for
from tests.ways_in.support import Foreign

pytestmark = pytest.mark.long

MIB, DAY_MS, T = 2**20, 86_400_000, 1_780_000_000


def noise(size, seed=0):
    """Text that lz4 cannot shorten, since a topic's limit applies after compression."""
    return base64.b64encode(random.Random(seed).randbytes(size))[:size].decode()


def lines(*events):
    return "".join(json.dumps(one) + "\n" for one in events)


@pytest.mark.parametrize(
    ("policy", "config", "cap", "record_bytes"),
    [
        ("free", {}, 21 * MIB, 5 * MIB),
        ("bounds", {}, 8 * MIB, 2016 * 1024),
        ("few", {}, 8 * MIB, 2016 * 1024),
        ("small", {}, MIB, 224 * 1024),
        ("small", {"max_record_size": "100KiB"}, MIB, 100 * 1024),
    ],
)
def test_a_new_instance_gets_the_highest_limit_that_the_cluster_allows(on_managed, policy, config, cap, record_bytes):
    instance = on_managed(policy, **config)
    assert sized_to_topics(instance.settings).max_record_size == record_bytes
    assert {topic.message_bytes for topic in instance.create_topics().values()} == {cap}
    assert instance.topic("events").config["message.timestamp.type"] == "LogAppendTime"


def test_only_the_preferences_that_are_refused_are_given_up(on_managed, caplog):
    instance = on_managed("bounds", retention="forever")
    topics = instance.create_topics()
    assert topics["events"].config["retention.ms"] == "-1"
    assert topics["state"].tombstones_kept_ms == 700 * DAY_MS
    assert topics["changelog"].config["segment.bytes"] == str(64 * MIB)
    assert "refuses: segment.ms=3600000, max.message.bytes=22020096 (it has 8388608)." in caplog.text
    assert "`max_record_size` is 2016KiB" in caplog.text


@pytest.mark.parametrize(
    ("config", "cause", "cure"),
    [
        ({"max_record_size": "1MiB"}, "max.message.bytes must be from 0 to 1048576", "224KiB for 1 MiB"),
        ({"retention": "forever"}, "retention.ms must be from 0", "change `retention`"),
    ],
)
def test_a_refusal_of_what_is_needed_is_told_as_such_and_makes_no_topic(on_managed, config, cause, cure):
    instance = on_managed("small", **config)
    with pytest.raises(StreamAppError, match="The cluster's policy refuses the topic") as raised:
        instance.create_topics()
    assert cause in str(raised.value) and cure in str(raised.value)
    assert instance.cluster.find_topic(instance.settings.topic("events")) is None


def test_an_update_changes_what_the_policy_allows_and_lowers_no_size_limit(on_managed):
    few, free = on_managed("few"), on_managed(max_record_size="10MiB")
    few.create_topics(), free.create_topics()
    few.config["retention"], free.config["max_record_size"] = "2d", "1MiB"
    for instance in few, free:
        ensure_topics(instance.settings, update=True)
    wait_for(lambda: few.topic("events").config["retention.ms"] == str(2 * DAY_MS), 10)
    assert (few.topic("state").message_bytes, free.topic("state").message_bytes) == (8 * MIB, 41 * MIB)
    few.config["max_record_size"] = "3MiB"
    with pytest.raises(StreamAppError, match=r"policy refuses.*2016KiB for 8 MiB"):
        ensure_topics(few.settings, update=True)


class Reporting:
    """An admin client that changes what the broker reports: Kafka itself takes no -1, and omits no setting."""

    def __init__(self, admin, change):
        self._admin, self._change = admin, change

    def __getattr__(self, name):
        return getattr(self._admin, name)

    def describe_configs(self, resources, **options):
        answers = {}
        for resource, asked in self._admin.describe_configs(resources, **options).items():
            answers[resource] = Future()
            answers[resource].set_result(self._change(asked.result()))
        return answers


@pytest.mark.parametrize(
    "change",
    [
        lambda config: config | {"delete.retention.ms": SimpleNamespace(value="-1")},
        lambda config: {name: entry for name, entry in config.items() if name == "cleanup.policy"},
    ],
    ids=["-1", "absent"],
)
def test_a_reader_goes_on_whatever_the_broker_reports_of_tombstones(on_managed, change):
    instance = on_managed()
    instance.create_topics()
    steps = follow(Cluster(instance.settings, Reporting(instance.admin, change)), until_caught_up=True)
    first = next(steps)
    assert (first.start_over, first.caught_up) == (None, True)


def test_the_largest_records_are_committed_under_a_cap_of_one_mib(on_managed):
    """Each of these is as large as the ways in take, and the patches make a row of the changelog past the cap."""
    instance = on_managed("small", references="zone=zone", partitions=1)
    worker, size = instance.worker(), 224 * 1024 - 200
    long_id = "".join(chr(random.Random(n).randrange(0x10000, 0x20000)) for n in range(1024))
    events = [event("zone", T, {"a": noise(size)}), event("van", T, {"zone": "zone", "a": noise(size, 1)})]
    events += [event("van", T - 1, {"a": noise(size, 2)}), event("van", T, {"zone": "zone", "a": noise(size, 3)})]
    events += [event(f"{long_id[4:]}{n}"[::-1], T, {"zone": "few"}) for n in range(256)]
    events += [event(long_id, T + n, {f"p{n}": n}, op="patch") for n in range(300)]
    done = instance.cli("send", "-", input=lines(*events, event("large", T, {"a": noise(MIB)})), status=3)
    assert "too_large" in done.stderr and "rejected 1 " in done.stderr
    counts = instance.settle()
    assert counts["applied"] + counts["stale"] == len(events) and len(instance.messages("dead-letter")) == 1
    assert any(message.key().startswith(PART) for message in instance.messages("changelog"))
    assert instance.stop(worker) == 0
    instance.worker()  # From the changelog alone.
    instance.produce(event(long_id, T + 300, {"last": 1}, op="patch"), event(long_id, T + 301))
    instance.settle()
    assert [len(one["properties"]) for one in instance.records() if one["id"] == long_id][-2:] == [301, 0]
    rows = {message.key(): message.value() for message in instance.messages("changelog")}
    assert not any(value for key, value in rows.items() if key.startswith(PART) and key.endswith(long_id.encode()))


@pytest.mark.parametrize(("policy", "size"), [("few", 2016 * 1024), ("small", 224 * 1024)])
def test_every_way_in_and_out_keeps_within_the_cap(on_managed, policy, size):
    instance = on_managed(policy)
    fits = [event(f"f{n}", T, {"a": noise(size - 200, n)}) for n in range(12)]
    large = event("large", T, {"a": noise(size + 1)})
    instance.worker()
    server = instance.spawn("serve", "--feed-page-size", "8MB")
    assert "too_large" in instance.cli("send", "-", input=lines(*fits, large), status=3).stderr
    assert "too_large" in instance.cli("send", "-", "--snapshot", input=lines(*fits, large), status=3).stderr
    with pytest.raises(ValueError, match="max_record_size"):
        Sender(instance.settings).send("large", T, None, large["properties"])
    source = Foreign(instance, name=f"in-{instance.config['name']}")
    update_config(instance.admin, source.name, {"max.message.bytes": str(8 * MIB)})
    wait_for(lambda: instance.cluster.find_topic(source.name).message_bytes == 8 * MIB)
    source.producer.produce(source.name, json.dumps(large))
    source.producer.flush()
    assert "too_large" in instance.cli("intake", source.name, "--no-follow", status=3).stderr
    url = address_of(server)
    post = urllib.request.Request(f"{url}/webhooks/spatial-update", json.dumps(large).encode())
    with pytest.raises(urllib.error.HTTPError, match="413"):
        urllib.request.urlopen(post)
    revision = SimpleNamespace(id="r", json=noise(4 * size).encode(), partition=0, offset=0)
    DeadLetters(instance.settings, "test").send(Reason.RECEIVER_REFUSED, [(revision, "No.")])
    assert instance.settle()["rejected"] == 0

    urllib.request.urlopen(f"{url}/feed").close()  # The feed begins at its first request.

    def fed():
        if instance.cluster.find_topic(instance.settings.topic("feed")):
            return b"".join(message.value() for message in instance.messages("feed"))

    wait_for(lambda: (fed() or b"").count(b'"id":"f') >= 24)
    instance.cli("verify")
    instance.cli("replay", "--into", f"{instance.config['name']}-copy")


def test_an_instance_keeps_its_limit_when_its_topics_lose_theirs(on_managed):
    instance = on_managed()
    worker = instance.worker()
    instance.produce(event("a", T))
    instance.settle()
    instance.stop(worker)
    instance.alter_topic("events", {"max.message.bytes": MIB})
    worker = instance.worker()
    assert worker.wait(60) == 1 and "run `stream-app topics --update`" in worker.log.read_text()
    instance.cli("topics", "--update")
    wait_for(lambda: instance.topic("events").message_bytes == 21 * MIB, 10)
