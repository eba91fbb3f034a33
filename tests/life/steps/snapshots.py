"""Snapshots of a layer of fires.

Which events a snapshot sends is the product's choice, so the model reads them from the log. What is checked here is the
promise: once those events are applied, the layer's features are the snapshot's rows, whatever went wrong before.
"""

import json

from stream_app.kafka.reading import read
from tests.life.causes import Cause
from tests.life.checks import assert_equal
from tests.life.commands import clock_ahead
from tests.life.kills import Kill
from tests.life.steps.events import FAR, NEAR
from tests.life.steps.step import step

FIRES = [f"fire-{number}" for number in range(5)]


class Layer:
    """The layer at its source."""

    def __init__(self):
        self.rows = {}  # By id, the geometry and the properties.
        self._erased_rows = {}

    def change(self, random):
        for fire in random.sample(FIRES, random.choice([0, 1, 2]) if self.rows else 4):
            if fire in self.rows and random.random() < 0.3:
                del self.rows[fire]
            else:
                place = self.rows[fire][0] if fire in self.rows else random.choice(NEAR)
                self.rows[fire] = place, {"hectares": random.randrange(10**6)}

    def note_erasure(self, feature_id):
        self._erased_rows[feature_id] = self.rows.get(feature_id)

    def features(self):
        """An erased feature comes back only once its row has changed."""
        return {fire: row for fire, row in self.rows.items() if row != self._erased_rows.get(fire)}


def layer_of(life):
    life.layer = life.layer or Layer()
    return life.layer


def send_layer(life):
    """Returns whether the command succeeded."""
    instance, rows, is_sent = life.instance, life.layer.rows, False
    features = [{"type": "Feature", "id": id, "geometry": row[0], "properties": row[1]} for id, row in rows.items()]
    file = instance.folder / "fires.geojson"
    file.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    life.note(f"rows { {fire: (row[0]['coordinates'][0], row[1]['hectares']) for fire, row in rows.items()} }")
    life.next_moment_us()
    # Until a repair, a snapshot cannot learn that the workers refused the one from a clock that was ahead.
    with life.may_fail(life.damage and life.damage | {Cause.LAYER_AHEAD}):
        life.run("send", file, "--snapshot", "--source", "fires")
        is_sent = True
    return is_sent


def log_snapshot(life, ahead_s=0, kill=None):
    """Send the layer, and tell the model what that has added to the log. Returns whether the command succeeded."""
    instance, log = life.instance, life.instance.create_topics()["events"]
    starts = instance.cluster.end_offsets(log)
    if kill is not None:
        with kill.at_a_commit():
            send_layer(life)
    with clock_ahead(ahead_s):
        is_sent = send_layer(life)
    ends = instance.cluster.end_offsets(log)
    life.is_log_read &= ends == starts  # An aborted transaction takes offsets too.
    for messages in read(instance.settings, log.name, starts, ends):
        for message in messages:
            life.appended(json.loads(message.value()), message.timestamp()[1])
            life.note(f"sent {message.value().decode()}")
    return is_sent


def take_snapshot(life, kill=None):
    """Only a refusal that is still to come excuses a difference, since the sender cannot know of it yet."""
    if not log_snapshot(life, kill=kill) or life.damage:
        return
    settled, wanted = life.model.settled_features(), life.layer.features()
    found = {fire: (settled[fire]["geometry"], settled[fire]["properties"]) for fire in FIRES if fire in settled}
    for fire in life.model.ids_about_to_be_refused():
        found.pop(fire, None)
        wanted.pop(fire, None)
    assert_equal(life, "the layer", found, wanted)


@step(copies=3)
def snapshot(life, random):
    layer_of(life).change(random)
    take_snapshot(life)


@step(fault=True)
def kill_snapshot(life, random):
    layer_of(life).change(random)
    kill = Kill(random, writes_max=1)
    take_snapshot(life, kill)
    return life.count_kill(kill, "snapshot")


@step(fault=True)
def snapshot_with_clock_ahead(life, random):
    """By an hour, which the workers refuse, or now and then by less than `max_future`. Then the clock is set right."""
    layer_of(life).change(random)
    log_snapshot(life, ahead_s=random.choice([280, 3600, 3600]))
    life.let_worker_catch_up()
    take_snapshot(life)


@step(when=lambda life: life.has_max_speed and life.layer is not None and life.layer.rows, fault=True)
def snapshot_with_jump(life, random):
    """A fire's place is corrected by more than `max_speed` allows, and the next snapshot has the same rows."""
    fire = random.choice(sorted(life.layer.rows))
    place, properties = life.layer.rows[fire]
    life.layer.rows[fire] = random.choice(NEAR) if place == FAR else FAR, properties
    take_snapshot(life)
    life.let_worker_catch_up()
    take_snapshot(life)
