"""Records which settings a command reads. As a module it runs the command, and notes each name in the file $READS."""

import os
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from stream_app.cli import main
from stream_app.core.rules import Rules
from stream_app.settings import RULE_OF, Settings

SETTING_OF = {rule: name for name, rule in RULE_OF.items()}


@contextmanager
def recording(note):
    """Calls `note` once for each setting that is read, directly or as a member of `settings.rules`."""
    names, seen, made, make_rules = set(Settings.model_fields), set(), {}, Settings.rules.fget

    def read(name):
        if name not in seen:
            seen.add(name)
            note(name)

    def from_settings(settings, name):
        if name in names:
            read(name)
        return object.__getattribute__(settings, name)

    def from_rules(rules, name):
        if name in SETTING_OF and id(rules) in made:
            read(SETTING_OF[name])
        return object.__getattribute__(rules, name)

    def rules_of(settings):
        rules = make_rules(type("Unrecorded", (), vars(settings)))
        made[id(rules)] = rules  # Keeping the object keeps its id from being used again.
        return rules

    def load(*arguments, **overrides):
        """Validators read settings too, and that is no use of them."""
        seen.update(unseen := names - seen)
        try:
            return unrecorded_load(*arguments, **overrides)
        finally:
            seen.difference_update(unseen)

    unrecorded_load = Settings.load
    with (
        patch.object(Settings, "__getattribute__", from_settings),
        patch.object(Settings, "rules", property(rules_of)),
        patch.object(Settings, "load", load),
        patch.object(Rules, "__getattribute__", from_rules),
    ):
        yield


def note_in_file(name):
    with Path(os.environ["READS"]).open("a") as file:
        print(name, file=file)


if __name__ in ("__main__", "__mp_main__"):  # The second is a process that the command has started.
    recorder = recording(note_in_file)
    recorder.__enter__()
    if __name__ == "__main__":
        main()
