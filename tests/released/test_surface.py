"""The public surface is the release's, and what `added.txt` lists."""

from pathlib import Path

from tests.released.release import RECORDINGS
from tests.released.surface import surface


def listed(path):
    return {line for line in path.read_text().splitlines() if line and not line.startswith("#")}


RELEASED = listed(RECORDINGS / "surface.txt")


def test_nothing_that_was_released_is_gone_or_changed():
    assert sorted(RELEASED - surface()) == []


def test_each_addition_is_listed():
    assert sorted(surface() - RELEASED) == sorted(listed(Path(__file__).with_name("added.txt")))
