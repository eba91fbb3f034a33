"""Finds the code blocks of the manual, and runs them."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"


def blocks(page):
    """The code blocks of a page under docs/, as pairs of a language and a text."""
    return re.findall(r"^```(\w+)\n(.*?)^```", (DOCS / page).read_text(), re.S | re.M)


def _find(page, containing):
    (block,) = ((language, text) for language, text in blocks(page) if containing in text)
    return block


def example(page, containing):
    """The one code block of the page that contains this text."""
    return _find(page, containing)[1]


def run_example(instance, page, containing, **env):
    """Run a block of Python or shell to its end, with the instance's settings. Returns its standard output."""
    language, text = _find(page, containing)
    text = text.replace("python docs/", f"python {DOCS}/")  # The example runs outside the checkout.
    command = {"sh": ["sh", "-ec", text], "python": [sys.executable, "-c", text]}[language]
    path = os.pathsep.join([str(Path(sys.executable).parent), env.pop("PATH", os.environ["PATH"])])
    env = os.environ | instance.env | env | {"PATH": path}
    done = subprocess.run(command, cwd=instance.folder, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def save_files(page, folder):
    """Write each block that the page introduces with "this as `NAME`:" to a file of that name."""
    pattern = r"this\s+as\s+`([^`]+)`:\n\n```\w+\n(.*?)^```"
    for name, text in re.findall(pattern, (DOCS / page).read_text(), re.S | re.M):
        (folder / name).write_text(text)


def run_opening(instance, page):
    """Run the page's first block of Python or shell, and return its standard output."""
    return run_example(instance, page, opening(page))


def opening(page):
    return next(text for language, text in blocks(page) if language in ("sh", "python"))


def assert_as_shown(printed, page, containing):
    """The JSON block that follows the example is what it printed. In that block, `…` stands for any text in a line."""
    found = blocks(page)
    language, shown = found[found.index(_find(page, containing)) + 1]
    assert language == "json"
    assert re.fullmatch(".*".join(map(re.escape, shown.split("…"))), printed), printed
