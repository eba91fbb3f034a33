"""How the help is laid out: commands by task, and a command's flags under headings, in a short and a full form."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import click

from ..settings import Settings, names_by_heading
from ..settings.kinds import metavar_of
from .arguments import complete_path

PROGRAM = "stream-app"
# Every command, in the order in which a new user needs them.
TASKS = {
    "Get started": ("demo", "up", "run", "completion"),
    "Run an instance (one set of topics and workers)": ("kafka", "worker", "serve", "topics"),
    "Send events in, and get features out": ("send", "poll", "intake", "punctuate", "tail", "export", "sink"),
    "Fences, history and results": ("fences", "archive", "history", "visits", "reduce", "results"),
    "Find out what is happening": ("status", "explain", "dead-letters", "analyze", "doctor", "verify"),
    "Change or repair an instance": ("replay", "resize", "repair", "backup", "restore", "erase"),
}
_COMMAND_WIDTH, _FLAG_WIDTH = 12, 24
_FULL_HELP = f"{__name__}.full"  # A key of `Context.meta`.

_Rows = list[tuple[str, str]]


class OrderedGroup(click.Group):
    """A group such as `fences`, whose help lists the commands in the order of their definitions."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


class TaskGroup(click.Group):
    """The top-level group, whose help lists the commands by task."""

    group_class = OrderedGroup

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for task, names in TASKS.items():
            _write_rows(formatter, task, [(name, summary(self.commands[name])) for name in names], _COMMAND_WIDTH)
        _write_rows(formatter, "Options", _option_rows(self.get_params(ctx), ctx), _COMMAND_WIDTH)


class FenceOption(click.Option):
    """A flag of the fences' own mapping, which only the full help lists."""


class ExplainedCommand(click.Command):
    """A command whose help has examples, and lists its settings' flags under their headings."""

    main_settings: Collection[str] = ()  # `--help` lists these.
    all_settings: Collection[str] = ()  # `--help-all` lists these.

    def __init__(self, *arguments: Any, examples: Mapping[str, str], **options: Any) -> None:
        """`examples` maps each purpose to the arguments of a call that serves it."""
        super().__init__(*arguments, **options)
        self.examples = examples

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            for purpose, call in self.examples.items():
                formatter.write(f"  # {purpose}\n  {PROGRAM} {call}\n")
        is_full = ctx.meta.get(_FULL_HELP, False)
        _write_rows(formatter, "Options", _option_rows(own_options(self), ctx))
        listed, left_out = self.all_settings if is_full else self.main_settings, []
        for heading, names in names_by_heading().items():
            _write_rows(formatter, heading, [_setting_row(name, is_full) for name in names if name in listed])
            if any(name in self.all_settings and name not in listed for name in names):
                left_out.append(heading if heading.isupper() else heading.lower())
        if of_fences := [one for one in self.params if isinstance(one, FenceOption)]:
            _write_rows(formatter, "The fences' mapping", _option_rows(of_fences if is_full else (), ctx))
            left_out += [] if is_full else ["the fences' mapping"]
        general = [("-h, --help", "Show the short help." if self.all_settings else "Show this help.")]
        if self.all_settings:
            more = f"Show every flag, including more for: {'; '.join(left_out)}." if left_out else "Show the full help."
            general = [*_option_rows([CONFIG_OPTION], ctx), *general, ("--help-all", more)]
        _write_rows(formatter, "General", general)


def _show_full_help(context: click.Context, parameter: click.Parameter, is_given: bool) -> None:
    if is_given and not context.resilient_parsing:
        context.meta[_FULL_HELP] = True
        click.echo(context.get_help())
        context.exit()


HELP_ALL_OPTION = click.Option(
    ["--help-all"], is_flag=True, is_eager=True, expose_value=False, callback=_show_full_help, help="Show every flag."
)
CONFIG_OPTION = click.Option(
    ["--config"],
    multiple=True,
    metavar="FILE",
    help="The settings file.  [default: stream-app.toml]",
    shell_complete=complete_path,
)


def summary(command: click.Command) -> str:
    """The first line of the command's docstring."""
    return (command.help or "").partition("\n")[0]


def own_options(command: click.Command) -> list[click.Option]:
    """The options that the command declares itself, as opposed to those that `@command` adds."""
    options = [one for one in command.params if isinstance(one, click.Option) and type(one) is not FenceOption]
    added = (CONFIG_OPTION, HELP_ALL_OPTION)
    return [one for one in options if one not in added and not str(one.name).startswith("setting_")]


def first_sentence(name: str) -> str:
    """The short form of a setting's description."""
    return re.split(r"(?<=\.) ", Settings.model_fields[name].description or "")[0]


def _setting_row(name: str, is_full: bool) -> tuple[str, str]:
    field, flag = Settings.model_fields[name], name.replace("_", "-")
    text = (field.description or "") if is_full else first_sentence(name)
    if field.annotation is not bool:
        has_default = field.default not in (None, (), [], {})
        return f"--{flag} {metavar_of(field)}", f"{text}  [default: {field.default}]" if has_default else text
    if field.default or is_full:
        return f"--[no-]{flag}", f"{text}  [default: {'on' if field.default else 'off'}]"
    return f"--{flag}", text


def _option_rows(options: Collection[click.Parameter], context: click.Context) -> _Rows:
    return [row for option in options if (row := option.get_help_record(context))]


def _write_rows(formatter: click.HelpFormatter, heading: str, rows: _Rows, width: int = _FLAG_WIDTH) -> None:
    """The terms are padded, so that the descriptions of all sections start in the same column."""
    if rows:
        with formatter.section(heading):
            formatter.write_dl([(term.ljust(width), text) for term, text in rows], col_max=width)
