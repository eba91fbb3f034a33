"""Whatever the docs of a release showed still exists, unchanged. Anything else may be added or removed."""

from stream_app import Sender
from stream_app.cli import cli
from tests.released.surface import released, surface


def test_nothing_that_a_release_documented_is_gone_or_changed():
    assert sorted(released() - surface().keys()) == []


def test_the_check_sees_a_removal_and_allows_an_addition(monkeypatch):
    monkeypatch.delitem(cli.commands, "verify")
    monkeypatch.setattr(Sender, "punctuate", lambda self, moment: None)
    monkeypatch.setattr(Sender, "flush", lambda self, timeout=None: None)
    assert sorted(released() - surface().keys()) == [
        "command stream-app verify",
        "command stream-app verify --config text",
        "command stream-app verify --processes integer range",
        "python Sender.punctuate needs (time)",
    ]
