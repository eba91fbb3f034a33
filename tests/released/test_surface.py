"""The public surface is the release's, and what `added.txt` lists."""

import re
from pathlib import Path

from tests.released.release import RECORDINGS
from tests.released.surface import surface


def listed(path):
    return by_choice(line for line in path.read_text().splitlines() if line and not line.startswith("#"))


def by_choice(lines):
    """A line for each choice of a command's argument or option, so that a new choice is an addition."""
    found = set()
    for line in lines:
        choices = re.search(r"(?<= )[\w-]+(\|[\w-]+)+", line) if line.startswith("command ") else None
        found |= {line.replace(choices[0], one) for one in choices[0].split("|")} if choices else {line}
    return found


RELEASED = listed(RECORDINGS / "surface.txt")


def test_nothing_that_was_released_is_gone_or_changed():
    assert sorted(RELEASED - by_choice(surface())) == []


def test_each_addition_is_listed():
    assert sorted(by_choice(surface()) - RELEASED) == sorted(listed(Path(__file__).with_name("added.txt")))
