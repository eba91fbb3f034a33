"""An exception from one record's own work dead-letters that record, and a fault of the machine never does."""

import pytest

from stream_app.core import conflicts, outcomes, references, release, settle
from stream_app.core.faults import CorruptState
from stream_app.core.records import LogPartition
from stream_app.extensions import why_uncompiled
from tests.core.drive import NOW, Driver, polygon, run

needs_source = pytest.mark.skipif(why_uncompiled() is None, reason="a compiled function cannot be patched")

SQUARE, BOW_TIE = polygon((0, 0), (2, 0), (2, 2), (0, 2)), polygon((0, 0), (2, 2), (2, 0), (0, 2))


def event(second, **members):
    return {"feature_id": "a", "observed_at": NOW + second, "geometry": SQUARE, "properties": {"z": "y"}} | members


ZONES = [{"feature_id": name, "observed_at": NOW, "properties": {"name": name}} for name in "xy"]
BEFORE = [*ZONES, event(1), event(2, op="patch", properties={"kept": 1})]
AFTER = [event(9, op="patch", properties={"later": 1}), *(zone | {"observed_at": NOW + 1} for zone in ZONES)]
NEW = {"properties": {"z": "x"}}
STEPS = [
    (outcomes.OutcomeWriter, "repaired", event(3, geometry=BOW_TIE)),
    (LogPartition, "owns", event(3, feature_id="b")),
    (settle.Settler, "settle_on_arrival", event(3, **NEW)),
    (outcomes, "audit_message", event(0)),
    (outcomes, "audit_message", event(1, **NEW)),
    (outcomes, "audit_message", event(3, resolution_hint="merge", **NEW)),
    (conflicts, "supersedes", event(3, **NEW)),
    (conflicts, "resolve", event(3, op="patch", **NEW)),
    (conflicts, "remember", event(3, **NEW)),
    (references.References, "_targets", event(3, **NEW)),
    (references.References, "member", event(3, **NEW)),
    (outcomes, "revision_message", event(3, **NEW)),
    (outcomes, "revision_message", event(3, op="patch", **NEW)),
    (outcomes, "revision_message", event(3, op="reset")),
    (release.Releaser, "punctuate", {"punctuation": NOW}),
    (references.References, "on_control", {"control": "ask", "target": "a"}),
]


def fail_once(monkeypatch, owner, name, error):
    def fail(*_, **__):
        monkeypatch.undo()
        raise error

    monkeypatch.setattr(owner, name, fail)


@needs_source
@pytest.mark.parametrize(("owner", "name", "record"), STEPS)
def test_an_exception_at_any_step_costs_that_record_alone(monkeypatch, owner, name, record):
    driver, error = run(*BEFORE, references={"zone": "z"}), IndexError("unforeseen")
    fail_once(monkeypatch, owner, name, error)
    driver.send(record, *AFTER)
    assert [(letter["reason"], letter["offset"]) for letter in driver.dead_letters] == [("internal_error", 4)]
    assert driver.messages("errors") == [error]
    assert driver.engine.checkpoint.tallies["rejected.internal_error"] == 1
    assert driver.revisions == run(*BEFORE, *AFTER, references={"zone": "z"}).revisions


@needs_source
@pytest.mark.parametrize("kind", [MemoryError, OSError, CorruptState])
@pytest.mark.parametrize(("owner", "name", "record"), STEPS)
def test_a_fault_of_the_machine_is_not_taken_for_the_record_s(monkeypatch, owner, name, record, kind):
    driver = run(*BEFORE, references={"zone": "z"})
    fail_once(monkeypatch, owner, name, kind())
    with pytest.raises(kind):
        driver.send(record)


@needs_source
def test_a_referrer_that_cannot_be_published_again_does_not_stop_the_others(monkeypatch):
    driver = run(*ZONES, event(1), event(1, feature_id="b"), references={"zone": "z"})
    fail_once(monkeypatch, outcomes, "revision_message", KeyError())
    view = '{"id":"y","observed_at":"2027-01-15T08:00:01Z","version":null,"properties":{}}'
    driver.send({"control": "tell", "target": "y", "view": view})
    assert [driver.final[name]["revision"] for name in "ab"] == [1, 2]
    assert driver.engine.checkpoint.tallies == {"internal_error": 1}
    assert [type(error) for error in driver.messages("errors")] == [KeyError]


def test_a_held_event_is_dead_lettered_when_it_fails_at_its_release():
    driver = Driver().send(event(1, op="patch"), event(1, feature_id="b"))
    driver.engine.held.oldest().properties = b"[1]"  # No parser lets this by.
    driver.wait(5000)
    assert [letter["reason"] for letter in driver.dead_letters] == ["internal_error"]
    assert list(driver.final) == ["b"]
