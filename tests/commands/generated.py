"""Writes docs/reference.md and config/stream-app.toml from the commands and settings in the code."""

import json
import textwrap
from pathlib import Path

import click

from stream_app.cli import cli
from stream_app.cli.help import TASKS, own_options, summary
from stream_app.settings import Settings, names_by_heading
from stream_app.settings.kinds import choices_of

ROOT = Path(__file__).parents[2]
REWRITE = "python -m tests.commands.generated"

REFERENCE = f"""\
<!-- Generated from stream_app/cli/ and stream_app/settings/ by `{REWRITE}`. -->

# Commands and settings

This page lists every command and setting. Each command's help describes its options, with examples:

```sh
stream-app run --help        # the command's options, and its main settings
stream-app run --help-all    # every flag that it takes
stream-app completion bash   # the script for tab completion; also zsh and fish
```

## Commands

Data goes to standard output, and messages to standard error. The exit status is 0 when done, 1 on a failure, 2 for a
wrong argument or setting, and 3 if some records were rejected or a snapshot's deletes were refused.

{{commands}}

## Settings

A setting can be given in three places, and a later one wins:

1. `max_wait = "5s"` in `stream-app.toml`, or in the file that `--config` or `STREAM_APP_CONFIG` names.
   [`config/stream-app.toml`](../config/stream-app.toml) is a complete example.
2. `STREAM_APP_MAX_WAIT=5s` in the environment.
3. `--max-wait 5s` after the command's name.

An unknown name is an error. A command ignores what it does not need in the file and the environment, but refuses such a
flag, except `--name`, `--brokers`, `--kafka` and `--partitions`.

A duration has a unit (`500ms`, `5s`, `2min`, `1h`, `30d`), and a size may (`64MiB`, `1MB`). In a flag or a variable,
write a list as `north,south` and a table as `zone=zone_id`. Turn a switch off with `--no-feed` or
`STREAM_APP_FEED=false`.

{{settings}}
"""

EXAMPLE_FILE = f"""\
# Every setting. Copy this file to the folder that you run in, and keep only the lines that you change.
# A line without # shows the default. A line with a single # is an example of a setting that is unset by default.
# Generated from stream_app/settings/ by `{REWRITE}`.
"""


def leaf_commands(command=cli, words=()):
    """Each command that can be run, with the words that call it, in the order of the help."""
    if not isinstance(command, click.Group):
        yield " ".join(words), command
        return
    names = [name for names in TASKS.values() for name in names] if command is cli else command.commands
    for name in names:
        yield from leaf_commands(command.commands[name], (*words, name))


def table(header, rows):
    lines = ["|".join(cell.replace("|", r"\|") for cell in ("", *row, "")) for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def command_row(words, command):
    usage = " ".join([words, *command.collect_usage_pieces(click.Context(command))[1:]])
    flags = [(option.secondary_opts or option.opts)[0] for option in own_options(command)]
    return f"`{usage}`", summary(command), " ".join(f"`{flag}`" for flag in flags)


def setting_row(name):
    field = Settings.model_fields[name]
    default = "" if field.default in (None, (), {}) else "`" + json.dumps(field.default).strip('"') + "`"
    choices = ", ".join(f"`{choice}`" for choice in choices_of(field))
    return f"`{name}`", default, f"{field.description} One of {choices}." if choices else field.description


def reference():
    commands = table(("Command", "Purpose", "Options"), [command_row(*pair) for pair in leaf_commands()])
    settings = "\n\n".join(
        f"### {heading}\n\n{table(('Setting', 'Default', 'Meaning'), map(setting_row, names))}"
        for heading, names in names_by_heading().items()
    )
    return REFERENCE.format(commands=commands, settings=settings)


def example_file():
    lines = []
    for heading, names in names_by_heading().items():
        lines += ["", f"#### {heading}"]
        for name in names:
            field = Settings.model_fields[name]
            choices = ", ".join(map(json.dumps, choices_of(field)))
            text = f"{field.description} One of {choices}." if choices else field.description
            lines += ["", *textwrap.wrap(text, 120, initial_indent="## ", subsequent_indent="## ")]
            example = field.json_schema_extra["example"]
            lines.append(f"# {name} = {example}" if example else f"{name} = {json.dumps(field.default)}")
    return EXAMPLE_FILE + "\n".join(lines) + "\n"


FILES = {"docs/reference.md": reference, "config/stream-app.toml": example_file}

if __name__ == "__main__":
    for name, text in FILES.items():
        (ROOT / name).write_text(text())
