"""The fuzzers' seeds, and each input that once broke a target."""

from pathlib import Path
from random import Random

import pytest

from stream_app.core.geometry import shapes
from tests.fuzz.mutation import mutated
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


@pytest.mark.parametrize("count", [1000, pytest.param(30_000, marks=pytest.mark.acceptance)])
@pytest.mark.parametrize("name", [name for name, target in TARGETS.items() if target.is_json])
def test_odd_values_pass_in_the_compiled_core_too(name, count):
    """The fuzzer sees only the source, and compiled code also raises where a value does not fit its annotation."""
    target, random = TARGETS[name], Random(1)
    seeds = list(target.seeds())
    for number in range(count):
        target.run(mutated(random.choice(seeds), number, lambda part: part[: random.randrange(len(part) + 1)]))
