"""Released stored formats must always open. Never change these bytes: add the next format's beside them."""

import pytest

from stream_app.core.faults import CorruptState, IncompatibleState
from stream_app.core.state.stored import MemoryTable
from tests.core.drive import NOW_MS, Driver
from tests.support.events import event, point

# Zone z has just been renamed, and of its parcels p is published again but q not yet. l is released and h is held.
FORMAT_1 = {
    b"!checkpoint": (
        b'{"format":1,"position":11,"last_offset":10,"append_ms":1800000001000,"clock_ms":1000,"counts":{"read'
        b'":11,"held":2,"applied":7,"duplicate":0,"stale":0,"rejected":0,"forwarded":0,"control":2},"tallies":'
        b'{},"punctuations":{"":[3000000000,1000]},"watermark_ns":3000000000,"held_bytes":73,"oldest_held_sinc'
        b'e_ms":1000,"leaving":1,"fan_out":["z",0,1,"z"],"rules":{"order_by":"time","ties":"content","resoluti'
        b'on":"lww","references":{"zone":"zone_id"},"max_wait_ms":1000,"sources":[],"delay_ms":null,"max_held"'
        b':100000,"max_held_bytes":67108864,"max_future_ms":300000,"timezone":"UTC","max_record_bytes":5242880'
        b',"max_history":100,"split_antimeridian":true}}'
    ),
    b"!setup": (
        b'{"format":1,"partitions":1,"history":[[0,{"order_by":"time","ties":"content","resolution":"lww","ref'
        b'erences":{"zone":"zone_id"},"max_wait_ms":1000,"sources":[],"delay_ms":null,"max_held":100000,"max_h'
        b'eld_bytes":67108864,"max_future_ms":300000,"timezone":"UTC","max_record_bytes":5242880,"max_history"'
        b':100,"split_antimeridian":true}]]}'
    ),
    b"fd": bytes.fromhex(
        "96019ecf000000012a05f200cf000000012a05f200000200ce1bf060adc4046e756c6cc4046e756c6c04a164040059c0c4041bf0"
        "60adc400c0c0"
    ),
    b"fm": bytes.fromhex(
        "96019ece3b9aca00ce3b9aca00000000ce64c9d0fdc4046e756c6cc4077b2261223a317d05a16d0500cc8795c2c0c0a36c777781"
        "a17501c40464c9d0fdc400919ece3b9aca00ce3b9aca00000000ce64c9d0fdc4046e756c6cc4077b2261223a317d05a16d0500cc"
        "8795c2c0c0a56d6572676581a17501c0"
    ),
    b"fp": bytes.fromhex(
        "96039ece77359400ce77359400000000cebd31048dc4287b2274797065223a22506f696e74222c22636f6f7264696e6174657322"
        "3a5b312e302c302e305d7dc4157b2276223a322c227a6f6e655f6964223a227a227d02a17002005ec0c408b6047bfcbd31048dc4"
        "04d810fb37929ece3b9aca00ce3b9aca00010000ceb6047bfcc4287b2274797065223a22506f696e74222c22636f6f7264696e61"
        "746573223a5b312e302c302e305d7dc40f7b227a6f6e655f6964223a227a227d01a1700100ccb095c3a16ea16ba36c7777c09ece"
        "77359400ce77359400000100cebd31048dc4046e756c6cc4077b2276223a327d02a17002005ec081a17a00"
    ),
    b"fq": bytes.fromhex(
        "96019ece3b9aca00ce3b9aca00000000ce3f1fa239c4046e756c6cc40f7b227a6f6e655f6964223a227a227d03a171030057c0c4"
        "043f1fa239c400c081a17a00"
    ),
    b"fz": bytes.fromhex(
        "96029ece77359400ce77359400000000ced4b7d644c4046e756c6cc4127b226e616d65223a22486172626f7572227d07a17a07cd"
        "03e85ac0c408239db3d6d4b7d644c400c0c0"
    ),
    b"g\x00\x00\x00\x00\x00\x00\x00\x07": bytes.fromhex("9107"),
    b"h\x00\x00\x00\x00\x00\x00\x00\x07": bytes.fromhex(
        "939ece77359400ce77359400000000ced4b7d644c4046e756c6cc4127b226e616d65223a22486172626f7572227d07a17a07cd03"
        "e85ac09eceb2d05e00ceb2d05e00000000ce07e19538c4046e756c6cc4027b7d08a16c08cd03e849c09ecf0000000218711a00cf"
        "0000000218711a00000000ce2a31ee01c4046e756c6cc4027b7d09a16809cd03e849c0"
    ),
    b"l": bytes.fromhex("9108"),
    b"p\x00\x00\x00\x00z": bytes.fromhex("92a170a171"),
    b"tz": bytes.fromhex(
        "92c45e7b226964223a227a222c226f627365727665645f6174223a22313937302d30312d30315430303a30303a30325a222c2276"
        "657273696f6e223a6e756c6c2c2270726f70657274696573223a7b226e616d65223a22486172626f7572227d7d9102"
    ),
    b"wz": bytes.fromhex("9100"),
}


def opened(changes=()):
    table = MemoryTable()
    table.write([*FORMAT_1.items(), *changes])
    driver = Driver(table=table, references={"zone": "zone_id"}, max_wait_ms=1000)
    driver.log, driver.append_ms = [None] * 11, NOW_MS + 1000
    return driver


def test_format_1_goes_on_with_its_fan_out_its_release_and_its_wait():
    driver = opened().send()
    assert [(each["id"], each["revision"]) for each in driver.revisions] == [("q", 2), ("l", 1)]
    assert driver.final["q"]["references"]["zone"]["properties"] == {"name": "Harbour"}
    assert "h" not in driver.wait(999).final and "h" in driver.wait(1).final
    assert driver.counts == {"read": 13, "applied": 9, "control": 4}


def test_format_1_keeps_deletes_checksums_keys_patches_and_vectors():
    driver = opened().wait(1000)
    before = driver.counts
    driver.send(
        event("d", 4),
        event("z", 1, {"name": "Mill"}),
        event("p", 1, {"other": 1}, version=1, idempotency_key="k"),
        event("p", 1.5, {"v": 1, "w": 1}, op="patch"),
        event("m", 2, {"b": 1}, version_vector={"v": 1}, resolution_hint="merge"),
    ).end()
    assert driver.counts - before == {"read": 5, "stale": 1, "duplicate": 2, "applied": 2}
    parcel, merged = driver.final["p"], driver.final["m"]
    assert (parcel["geometry"], parcel["properties"]) == (point(1), {"zone_id": "z", "v": 2, "w": 1})
    assert (merged["properties"], merged["version_vector"]) == ({"a": 1, "b": 1}, {"u": 1, "v": 1})


@pytest.mark.parametrize("key", [b"!setup", b"!checkpoint"])
def test_an_unknown_format_is_refused(key):
    with pytest.raises(IncompatibleState, match=r"has format 3 and this release, .*, reads up to format 2"):
        opened([(key, b'{"format":3,"counts":"of another shape"}')])


@pytest.mark.parametrize("key", FORMAT_1)
def test_a_damaged_value_is_reported_as_corrupt(key):
    with pytest.raises(CorruptState):
        opened([(key, FORMAT_1[key][:-1])]).send(*(event(name, 20) for name in "dmpqz")).end()


@pytest.mark.parametrize("key", [key for key in FORMAT_1 if key[:1] in b"ghl"])
def test_missing_held_events_are_noticed(key):
    with pytest.raises(CorruptState, match="held events"):
        opened([(key, None)])
