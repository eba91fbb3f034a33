"""The group of all commands, and the flags that each takes from the settings."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Literal, get_args, get_origin

import click

from ..extensions import core_description
from ..settings import Settings
from ..settings.kinds import REPEATED, Group

# A command returns its exit status, or None for 0.
Action = Callable[..., int | None]
REJECTED = 3


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="stream-app", message=f"%(prog)s, version %(version)s ({core_description()})")
def cli() -> None:
    """Disordered map-feature events in, each feature's state out: in order and exactly once.

    Start with `stream-app demo`. A setting is read from stream-app.toml, then from STREAM_APP_<NAME>, then from its
    flag. Exit status: 0 done, 1 failed, 2 wrong call, 3 done but some records were rejected.
    """


def command(*shown: type[Group], parent: click.Group = cli) -> Callable[[Action], click.Command]:
    """Add a command whose first argument is `settings`. It takes every flag; its help lists the `shown` groups'."""
    listed = [name for group in shown for name in group.model_fields]

    def decorate(action: Action) -> click.Command:
        @wraps(action)
        def call(config: str | None, **arguments: Any) -> int | None:
            flags = {name: arguments.pop(f"setting_{name}") for name in Settings.model_fields}
            given = {name: _value(name, value) for name, value in flags.items() if value not in (None, ())}
            return action(Settings.load(config, **given), **arguments)

        added = parent.command()(call)
        click.option("--config", metavar="FILE", help="The settings file.  [default: stream-app.toml]")(added)
        for name in dict.fromkeys([*listed, *Settings.model_fields]):
            _flag(name, hidden=name not in listed)(added)
        return added

    return decorate


def _flag(name: str, *, hidden: bool) -> Callable[[click.Command], object]:
    field, flag = Settings.model_fields[name], name.replace("_", "-")
    text = field.description or ""
    if field.default not in (None, (), {}):
        text += f"  [default: {str(field.default).lower() if field.annotation is bool else field.default}]"
    if field.annotation is bool:
        return click.option(f"--{flag}/--no-{flag}", f"setting_{name}", default=None, help=text, hidden=hidden)
    metavar = f"[{'|'.join(get_args(field.annotation))}]" if get_origin(field.annotation) is Literal else "VALUE"
    several = REPEATED in field.metadata or get_origin(field.annotation) in (tuple, dict) or name == "kafka"
    return click.option(f"--{flag}", f"setting_{name}", metavar=metavar, help=text, hidden=hidden, multiple=several)


def _value(name: str, given: Any) -> Any:
    """The flag of a list adds to the list each time that it is given."""
    if isinstance(given, tuple) and REPEATED not in Settings.model_fields[name].metadata:
        return ",".join(given)
    return given


def flagged_settings() -> set[str]:
    """The settings that this call gave as flags."""
    given = click.get_current_context().params
    return {name for name in Settings.model_fields if given[f"setting_{name}"] not in (None, ())}
