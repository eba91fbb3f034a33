"""The fuzzers' seeds, and each input that once broke a target."""

from pathlib import Path

import pytest

from stream_app.core.geometry import shapes
from tests.fuzz.targets import TARGETS

FINDINGS = sorted((Path(__file__).parent / "findings").glob("*"))


@pytest.mark.parametrize("path", FINDINGS, ids=lambda path: path.name)
def test_a_finding_stays_mended(path):
    TARGETS[path.name.split("-")[0]].run(path.read_bytes())


@pytest.mark.parametrize("name", TARGETS)
def test_the_seeds_pass(name):
    for seed in TARGETS[name].seeds():
        TARGETS[name].run(seed)


@pytest.mark.parametrize("name", TARGETS)
def test_an_unexpected_exception_is_a_finding_even_where_it_becomes_a_dead_letter(name, monkeypatch):
    monkeypatch.setattr(shapes, "to_shape", lambda _: 1 / 0)
    with pytest.raises((AssertionError, ZeroDivisionError), match=r"ZeroDivisionError|division by zero"):
        for seed in TARGETS[name].seeds():
            TARGETS[name].run(seed)
