"""Reducers as a user would write them."""

import time
from zlib import crc32

import msgspec

import stream_app

SILENCE_S = 60


class Journal(msgspec.Struct):
    digest: int = 0
    count: int = 0


@stream_app.reducer(state=Journal)
def journal(state, entry, results):
    """Every entry changes all later results, so any entry that is missed or out of order shows."""
    second = int(entry.valid_from.timestamp())
    content = [second, entry.deleted, entry.geometry, entry.properties]
    state.digest, state.count = crc32(msgspec.json.encode(content, order="sorted"), state.digest), state.count + 1
    if entry.deleted:
        results.remove(f"part {second // 100}")
    else:
        results.put(f"part {second // 100}", {"digest": state.digest, "count": state.count})
    results.wake_after(f"{SILENCE_S}s")


@journal.on_wake
def fell_silent(state, at, results):
    results.put(f"silent/{int(at.timestamp())}", {"count": state.count})


@stream_app.reducer(state=Journal)
def latest(state, entry, results):
    state.digest = crc32(entry.json, state.digest)
    results.put("digest", {"digest": state.digest})
    if entry.deleted:
        results.remove("now")
    else:
        results.put("now", entry.properties, entry.geometry)


@stream_app.reducer(state=Journal)
def fussy(state, entry, results):
    state.count += 1
    results.put("count", {"count": state.count})
    if entry.properties.get("hang"):
        time.sleep(600)
    if entry.properties.get("bad"):
        raise FileNotFoundError("no such tariff")
