"""Turns settings into flags."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Literal, get_args, get_origin

import click

from ..settings import Settings
from ..settings.kinds import Group

# A command returns its exit status, or None for 0.
Action = Callable[..., int | None]
REJECTED = 3


def with_settings(*shown: type[Group]) -> Callable[[Action], Action]:
    """Give a command `settings` as its first argument. It takes every flag; its help lists the `shown` groups'."""
    listed = [name for group in shown for name in group.model_fields]

    def decorate(action: Action) -> Action:
        @wraps(action)
        def call(config: str | None, **arguments: Any) -> int | None:
            flags = {name: arguments.pop(f"setting_{name}") for name in Settings.model_fields}
            given = {name: value for name, value in flags.items() if value is not None}
            return action(Settings.load(config, **given), **arguments)

        own = action.__dict__.get("__click_params__", [])
        call.__dict__["__click_params__"] = []
        for name in reversed(dict.fromkeys([*listed, *Settings.model_fields])):
            _flag(name, hidden=name not in listed)(call)
        click.option("--config", metavar="FILE", help="The settings file.  [default: stream-app.toml]")(call)
        call.__dict__["__click_params__"] += own
        return call

    return decorate


def _flag(name: str, *, hidden: bool) -> Callable[[Action], Action]:
    field, flag = Settings.model_fields[name], name.replace("_", "-")
    text = field.description or ""
    if field.default not in (None, (), {}):
        text += f"  [default: {str(field.default).lower() if field.annotation is bool else field.default}]"
    if field.annotation is bool:
        return click.option(f"--{flag}/--no-{flag}", f"setting_{name}", default=None, help=text, hidden=hidden)
    metavar = f"[{'|'.join(get_args(field.annotation))}]" if get_origin(field.annotation) is Literal else "VALUE"
    return click.option(f"--{flag}", f"setting_{name}", metavar=metavar, help=text, hidden=hidden)


def flagged_settings() -> set[str]:
    """The settings that this call gave as flags."""
    given = click.get_current_context().params
    return {name for name in Settings.model_fields if given[f"setting_{name}"] is not None}
