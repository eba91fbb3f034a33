"""What senders write to the log: the events of a few vans, fences, punctuations and erasures."""

import time

import pyarrow.parquet

from stream_app import Sender
from tests.life.life import now_ms
from tests.life.model import EXPIRES_FIELD
from tests.life.steps.step import has_worker, step
from tests.support.events import box, event, fence, point

VANS = [f"van-{number}" for number in range(6)]
# `max_speed` allows any move between the near places from one moment to the next, and no move to the far one.
NEAR = [point(number / 10_000, 0.0001) for number in range(1, 5)]
FAR = point(60.0, 0.0001)
AREAS = [box(0.0001 * first - 0.00005, 0, 0.0001 * first + 0.00015, 0.0002) for first in range(1, 4)]
_HOUR_US = 3600 * 10**6
_LIFETIME_MS = 250


def send_all(life, events):
    """The worker, if one runs, has not caught up yet when this returns."""
    with Sender(life.instance.settings) as sender:
        for one in events:
            sender.send(one["feature_id"], one["observed_at"], one["geometry"], one["properties"], op=one["op"])
    for one in events:
        life.appended(one)
        place = one["geometry"] and one["geometry"]["coordinates"][0]
        life.note(f"{one['op']} {one['feature_id']} at {one['observed_at']} µs, x={place}, {one['properties']}")
    life.sent += events


def van_event(life, random, time_us, op=None, van=None):
    op, van = op or random.choice(["upsert"] * 4 + ["patch", "patch", "delete"]), van or random.choice(VANS)
    if op in ("delete", "reset"):
        return event(van, time_us, op=op)
    place = random.choice([*NEAR, *NEAR, FAR, *[None] * (4 if op == "patch" else 0)])
    return event(van, time_us, {random.choice("abc"): random.randrange(1000)}, place, op=op)


def late_time_us(life, random):
    """Shortly before one of the life's moments, or up to two days before. No two events get the same time."""
    while True:
        before_us = random.choice([0, 0, random.randint(1, 48) * _HOUR_US]) + random.randint(4000, 6000)
        time_us = life.past_moment_us(random) - before_us
        if all(one["observed_at"] != time_us for one in life.sent):
            return time_us


def new_events(life, random):
    return [van_event(life, random, life.next_moment_us()) for _ in range(random.randint(2, 6))]


def has_sent(life):
    return bool(life.sent)


@step(copies=4, in_every_mix=True)
def send(life, random):
    send_all(life, new_events(life, random))


@step(when=has_sent, copies=2)
def send_late(life, random):
    send_all(life, [van_event(life, random, late_time_us(life, random)) for _ in range(random.randint(1, 4))])


@step(when=has_sent)
def send_twice(life, random):
    send_all(life, random.choices(life.sent, k=3))


@step()
def send_ahead(life, random):
    """By less than `max_future`, so the event is accepted, and by more than a life lasts."""
    send_all(life, [van_event(life, random, life.next_moment_us() + 280 * 10**6, "upsert")])


@step(when=has_sent)
def reset(life, random):
    """An event that follows a reset counts, even if it is dated before the reset."""
    van = random.choice(life.sent)["feature_id"]
    time_us = random.choice([life.next_moment_us(), life.next_moment_us(), late_time_us(life, random)])
    events = [van_event(life, random, time_us, "reset", van)]
    if random.random() < 0.8:
        events.append(van_event(life, random, late_time_us(life, random), van=van))
    send_all(life, events)


@step()
def expire(life, random):
    """One van's end has passed, and another's passes while no record comes."""
    events = [van_event(life, random, life.next_moment_us(), "upsert", van) for van in random.sample(VANS, 2)]
    events[0]["properties"][EXPIRES_FIELD] = now_ms() - 1000
    events[1]["properties"][EXPIRES_FIELD] = now_ms() + _LIFETIME_MS
    send_all(life, events)
    time.sleep(_LIFETIME_MS / 1000)


@step(when=lambda life: life.holds_events, copies=4, in_every_mix=True)
def punctuate(life, random):
    now_us = life.next_moment_us()
    time_us = random.choice([now_us, now_us, life.past_moment_us(random)])
    with Sender(life.instance.settings) as sender:
        sender.punctuate(time_us)
    life.appended({"punctuation": time_us})
    life.note(f"up to {time_us} µs")


@step(copies=2)
def change_fence(life, random):
    fence_id = random.choice(["depot", "yard"])
    area = None if fence_id in life.model.fence_ids() and random.random() < 0.4 else random.choice(AREAS)
    with Sender(life.instance.settings) as sender:
        if area is None:
            sender.remove_fence(fence_id)
        else:
            sender.set_fence(fence_id, area)
    life.appended(fence(fence_id, area))
    life.note(f"{fence_id}: {area and area['coordinates'][0][0]}")


@step(when=has_worker)
def erase(life, random):
    feature_id = random.choice(sorted(life.model.features()) or VANS)
    life.note(feature_id)
    until_us = life.next_moment_us()
    life.run("erase", feature_id, "--yes")
    life.appended({"erase": feature_id}, until_us // 1000)
    if life.layer is not None:
        life.layer.note_erasure(feature_id)
    for file in life.archive.rglob("*.parquet"):
        ids = pyarrow.parquet.read_table(file, columns=["id"])["id"].to_pylist()
        assert feature_id not in ids, f"{feature_id} is erased, and still in {file.name}"
