"""An exception that nobody foresaw, in one record's work at a way in, refuses that record alone."""

import json
from types import SimpleNamespace

import pytest

from stream_app.core.faults import as_fault
from stream_app.errors import TransientError
from stream_app.settings import Settings
from stream_app.ways_in import ingester
from stream_app.ways_in.ingester import Ingester, InputRecord
from stream_app.ways_in.intake import decoding
from stream_app.ways_in.mapping.envelopes import Unwrapper

STEPS = {
    "decoding JSON": (ingester, "from_json"),
    "opening": (Unwrapper, "is_bare"),
    "mapping": (ingester.Stamp, "on"),
    "writing": (ingester, "to_json"),
}


def fail_on_poison(monkeypatch, owner, name, error):
    real = getattr(owner, name)

    def failing(*arguments, **options):
        if "poison" in repr(arguments):
            raise error
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, failing)


def message(offset, key, value, headers=None):
    parts = {"offset": offset, "key": key, "value": value, "headers": headers, "timestamp": (1, 1720872000000)}
    return SimpleNamespace(**{name: lambda part=part: part for name, part in parts.items()}, partition=lambda: 0)


def three_records():
    values = (json.dumps({"id": name, "time": 1720872000}).encode() for name in ("before", "poison", "after"))
    return [message(offset, None, value) for offset, value in enumerate(values)]


@pytest.fixture
def decoder():
    made = decoding.TopicDecoder(Settings.load(), "vans")
    made.ingester.stamp = ingester.Stamp("north")  # The mapper is compiled, so a fault is injected just after it.
    return made


@pytest.mark.parametrize("step", STEPS)
def test_an_exception_at_any_step_is_that_records_dead_letter(decoder, monkeypatch, caplog, step):
    fail_on_poison(monkeypatch, *STEPS[step], IndexError("injected"))

    (before, poison, after), _ = decoder.admit(three_records())

    assert (before.key, poison.key, after.key) == (b"before", None, b"after")
    letter = json.loads(decoder.ingester.letter(poison, "intake", {})[1])
    assert (letter["reason"], json.loads(letter["value"])["id"]) == ("internal_error", "poison")
    assert "The record at 1 " in caplog.text
    assert "in failing" in caplog.text
    assert "IndexError: injected" in caplog.text


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("error", [MemoryError, OSError, TransientError])
def test_a_fault_of_the_machine_is_never_a_dead_letter(decoder, monkeypatch, step, error):
    fail_on_poison(monkeypatch, *STEPS[step], error("injected"))
    with pytest.raises(error):
        decoder.admit(three_records())


def test_an_exception_over_a_tombstone_is_its_dead_letter(decoder, monkeypatch):
    fail_on_poison(monkeypatch, Ingester, "_tombstone", KeyError())
    (mapped,), _ = decoder.admit([message(0, b"poison", None, [("observed_at", b"1")])])
    assert mapped.fault.reason == "internal_error"


def test_the_traceback_of_a_fault_from_the_parser_is_logged_a_few_times(monkeypatch, caplog):
    ingester = Ingester(Settings.load())
    parser = SimpleNamespace(parse=lambda records: [as_fault(ZeroDivisionError("injected")) for _ in records])
    monkeypatch.setattr(ingester, "_parser", parser)

    admitted = ingester.admit([InputRecord(n, b'{"feature_id": "a", "observed_at": 1}') for n in range(100)])

    assert [mapped.fault.reason for mapped in admitted] == ["internal_error"] * 100
    assert caplog.text.count("ZeroDivisionError: injected") == 5
