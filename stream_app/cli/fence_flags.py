"""The flags for the fences' own mapping, such as --fence-id-field, in the commands that are also about events."""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from ..errors import UsageError
from ..settings import Settings
from ..settings.fences import FENCE_FLAGS, Circles, FenceMapping
from ..settings.kinds import metavar_of
from .help import FenceOption
from .options import Action, flag_value, flagged_settings, is_repeatable, refuse_flags

if TYPE_CHECKING:
    from ..ways_in.fences.files import FenceFiles
    from ..ways_in.fences.template import FenceTemplate

PREFIX = "fence-"
WITHOUT_FENCES = "without --fences: add that, or leave it out"


class GivenFences(NamedTuple):
    files: tuple[str, ...]
    flags: dict[str, Any]  # Those of the fences' mapping that were given, by their settings' names.
    template: "FenceTemplate"

    def read(self, settings: Settings, plain_flags: dict[str, Any]) -> "FenceFiles | None":
        """The fences of --fences. None without that option, which the fences' other flags need."""
        from ..ways_in.fences.files import read_fences
        from ..ways_in.fences.mapping import FenceFlags

        flags = plain_flags | self.flags
        if self.files:
            return read_fences(self.files, settings, FenceFlags(flags, PREFIX), self.template)
        refuse_flags(Circles, when=WITHOUT_FENCES)
        context = click.get_current_context()
        for option in context.command.params:
            if isinstance(option, FenceOption) and context.params[option.name or ""] not in (None, ()):
                raise UsageError(f"{option.opts[0]} has no effect {WITHOUT_FENCES}.")
        if flags:
            raise UsageError(f"--{min(flags).replace('_', '-')} has no effect {WITHOUT_FENCES}.")
        return None


def fence_mapping_options(action: Action) -> Action:
    """Add the flags of the mapping and the template. The command gets them, with its --fences, as `given_fences`."""

    @fence_template_options(PREFIX)
    @wraps(action)
    def call(*arguments: Any, fence_files: tuple[str, ...], template: "FenceTemplate", **options: Any) -> int | None:
        flags = {name: options.pop(f"fence_{name}") for name in FENCE_FLAGS}
        given = {name: flag_value(name, value) for name, value in flags.items() if value not in (None, ())}
        return action(*arguments, given_fences=GivenFences(fence_files, given, template), **options)

    for name in reversed(FENCE_FLAGS):
        field, plain = Settings.model_fields[name], name.replace("_", "-")
        flag, details = f"--{PREFIX}{plain}", {"metavar": metavar_of(field), "multiple": is_repeatable(name)}
        if field.annotation is bool:
            flag, details = f"{flag}/--no-{PREFIX}{plain}", {"default": None}
        click.option(flag, f"fence_{name}", cls=FenceOption, help=f"As --{plain}, for the fences.", **details)(call)
    return call


def fence_template_options(prefix: str = "") -> Callable[[Action], Action]:
    """Add --when, --valid-from, --valid-until and --buffer. The command gets them as `template`."""
    flags = {
        "when": ("CONDITION", "Count a feature as inside only while it meets this. {NAME} is the fence's property."),
        "valid_from": ("TIME", "Count only events from this time on. It may be {NAME}."),
        "valid_until": ("TIME", "Count only events before this time. It may be {NAME}."),
        "buffer": ("DISTANCE", "Widen each geometry by this much, such as 2km. Points and lines then are fences too."),
    }

    def decorate(action: Action) -> Action:
        @wraps(action)
        def call(*arguments: Any, **options: Any) -> int | None:
            from ..ways_in.fences.template import FenceTemplate

            template = FenceTemplate(**{name: options.pop(f"template_{name}") for name in flags})
            return action(*arguments, template=template, **options)

        for name, (metavar, text) in reversed(flags.items()):
            flag, kind = f"--{prefix}{name.replace('_', '-')}", FenceOption if prefix else click.Option
            click.option(flag, f"template_{name}", cls=kind, metavar=metavar, multiple=name == "when", help=text)(call)
        return call

    return decorate


def plain_fence_flags(settings: Settings) -> dict[str, Any]:
    """The mapping flags with no prefix, in a command whose only files are fences."""
    return {name: getattr(settings, name) for name in flagged_settings() if name in FenceMapping.model_fields}
