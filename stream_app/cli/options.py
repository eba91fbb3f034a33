"""The group of all commands, and how a command gets its settings from flags."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, wraps
from typing import TYPE_CHECKING, Any, get_origin

import click

from .. import logs
from ..core.version import VERSION
from ..errors import UsageError
from ..exits import REJECTED as REJECTED
from ..extensions import core_description
from ..settings import Settings
from ..settings.kinds import REPEATED, SettingsGroup, choices_of, metavar_of
from .arguments import complete_path
from .help import CONFIG_OPTION, HELP_ALL_OPTION, ExplainedCommand, TaskGroup, first_sentence
from .uses import PROBES, SHARED

if TYPE_CHECKING:
    from ..probes import Probes

# A command returns its exit status, or None for 0.
Action = Callable[..., int | None]
# A group of settings, one setting's name, or several names.
SettingNames = type[SettingsGroup] | str | tuple[str, ...]


@click.group(cls=TaskGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(VERSION, message=f"%(prog)s, version %(version)s ({core_description()})")
def cli() -> None:
    """Turn late, repeated and disordered events about map features into each feature's state, in order and exactly
    once, on Kafka. `stream-app COMMAND --help` has examples. Flags override STREAM_APP_* variables, which override
    stream-app.toml.
    """


class SettingsCommand(ExplainedCommand):
    """A command that loads the settings."""

    takes: frozenset[str]  # The settings whose flags it accepts.


def command(
    *main: SettingNames,
    also: Iterable[SettingNames] = (),
    examples: Mapping[str, str] | None = None,
    parent: click.Group = cli,
) -> Callable[[Action], click.Command]:
    """Add a command whose first argument is `settings`.

    `--help` lists the flags of the `main` settings, and `--help-all` those in `also` too. The command accepts these
    flags and the `SHARED` ones, and refuses that of any other setting. `examples` maps a purpose to the arguments of
    a call.
    """
    listed = frozenset(_names([*main, *also]))
    taken = listed.union(SHARED)

    def decorate(action: Action) -> click.Command:
        @wraps(action)
        def call(**arguments: Any) -> int | None:
            own = {name: value for name, value in arguments.items() if not name.startswith("setting_")}
            del own["config"]
            return action(load_settings(), **own)

        added = parent.command(cls=SettingsCommand, examples=examples or {})(call)
        assert isinstance(added, SettingsCommand)
        added.takes, added.main_settings, added.all_settings = taken, _names(main), listed
        # The refused flags are declared too, so that the refusal can name the commands that take them.
        flags = [_flag(name, hidden=name not in listed) for name in Settings.model_fields]
        added.params += [CONFIG_OPTION, HELP_ALL_OPTION, *flags]
        return added

    return decorate


def load_settings() -> Settings:
    """The settings of the current command. Under `up`, its file and flags come before the command's own."""
    context, given = click.get_current_context(), given_settings()
    assert isinstance(context.command, SettingsCommand)
    if unused := [name for name in given if name not in context.command.takes]:
        raise _not_taken(unused[0])
    files = {"config": context.params["config"][-1]} if context.params["config"] else {}
    return Settings.load(**dict(context.obj or {}) | files | given)


def settings_commands(group: click.Group = cli) -> dict[str, SettingsCommand]:
    """The commands that load the settings, by the words that call them, such as "sink postgis"."""
    found: dict[str, SettingsCommand] = {}
    for word, below in sorted(group.commands.items()):
        if isinstance(below, click.Group):
            found |= {f"{word} {rest}": one for rest, one in settings_commands(below).items()}
        elif isinstance(below, SettingsCommand):
            found[word] = below
    return found


def refuse_flags(*unused: SettingNames, when: str) -> None:
    """Refuse the flags of settings that the command does not read in this mode. `when` ends the error's sentence."""
    flagged = flagged_settings()
    for name in _names(unused):
        if name in flagged:
            raise UsageError(f"{_spelling(name)} has no effect {when}.")


def prepare_service(settings: Settings) -> Callable[["Probes"], None]:
    """Set up a service's logging, and return a function that serves its probes if --port was given.

    Only the flag counts, since a `port` in the file or the environment is meant for `serve` or a worker.
    """
    logs.configure(settings)
    if "port" in flagged_settings():
        return lambda probes: probes.serve()
    refuse_flags(PROBES, when="without --port: add that, or leave it out")
    return lambda probes: None


def _not_taken(name: str) -> UsageError:
    commands, current = settings_commands(), click.get_current_context().command
    own = next(words for words, one in commands.items() if one is current)
    takers = ", ".join(f"`{words}`" for words, one in commands.items() if name in one.takes and words != "up")
    return UsageError(f"`{own}` has no use for {_spelling(name)}: leave it out. That flag is for {takers}.")


def _spelling(name: str) -> str:
    """A setting's flag as the user typed it, with or without `no-`."""
    is_negated = click.get_current_context().params[f"setting_{name}"] is False
    return ("--no-" if is_negated else "--") + name.replace("_", "-")


def _names(items: Iterable[SettingNames]) -> list[str]:
    names: list[str] = []
    for item in items:
        if isinstance(item, str):
            names.append(item)
        else:
            names += item if isinstance(item, tuple) else item.model_fields
    return names


@cache  # The commands share these objects, since making one for each would slow the start of every command.
def _flag(name: str, *, hidden: bool) -> click.Option:
    """A setting's flag. Its value stays text, for `Settings.load` to validate. Completion skips a hidden flag."""
    field, flag, text = Settings.model_fields[name], name.replace("_", "-"), first_sentence(name)
    if field.annotation is bool:
        return click.Option([f"--{flag}/--no-{flag}", f"setting_{name}"], default=None, help=text, hidden=hidden)

    def complete_choice(context: click.Context, parameter: click.Parameter, incomplete: str) -> list[str]:
        return [choice for choice in choices_of(field) if choice.startswith(incomplete)]

    return click.Option(
        [f"--{flag}", f"setting_{name}"],
        help=text,
        hidden=hidden,
        multiple=is_repeatable(name),
        shell_complete=complete_path if metavar_of(field) in ("PATH", "FOLDER") else complete_choice,
    )


def is_repeatable(name: str) -> bool:
    field = Settings.model_fields[name]
    return REPEATED in field.metadata or get_origin(field.annotation) in (tuple, dict) or name == "kafka"


def flag_value(name: str, given: Any) -> Any:
    """Join the values of a repeated flag, so that `--sources a --sources b` means `--sources a,b`."""
    if isinstance(given, tuple) and REPEATED not in Settings.model_fields[name].metadata:
        return ",".join(given)
    return given


def given_settings() -> dict[str, Any]:
    """The settings that were given as flags, as `Settings.load` takes them."""
    given = click.get_current_context().params
    flags = {name: given[f"setting_{name}"] for name in Settings.model_fields}
    return {name: flag_value(name, value) for name, value in flags.items() if value not in (None, ())}


def flagged_settings() -> set[str]:
    return set(given_settings())
