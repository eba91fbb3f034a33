"""The settings with which files of fences are read, and the flags that messages about those files name."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import ValidationError

from ...errors import UsageError
from ...settings import Settings
from ...settings.fences import FENCE_FLAGS, FenceMapping
from ...settings.mapping import RecordMapping

MAPPING = "fences"
_OWN = (*RecordMapping.model_fields, "layer")  # The fences never take these from the events' settings.
_FLAG = re.compile(r"(?<![\w-])--(no-)?([a-z]+(?:-[a-z]+)*)")


class FenceFlags(NamedTuple):
    """What a command's flags say about the fences' mapping."""

    values: Mapping[str, Any] = {}
    prefix: str | None = None  # What the command puts before a setting's name. None for Python, which has no flags.

    def reworded(self, message: str) -> str:
        """The message, which names flags as `send` has them, with the names that apply to the fences here."""

        def spelt(found: re.Match[str]) -> str:
            negation, name = found[1] or "", found[2].replace("-", "_")
            if self.prefix is not None:
                return f"--{negation}{self.prefix}{found[2]}" if name in FENCE_FLAGS else found[0]
            if name not in Settings.model_fields:
                return found[0]
            return f"`{f'mappings.{MAPPING}.' * (name in _OWN)}{name}{' = false' * bool(negation)}`"

        return _FLAG.sub(spelt, message)


def fence_mapping(settings: Settings, flags: FenceFlags) -> FenceMapping:
    """`mappings.fences`, overridden by the flags. Its `model_fields_set` has only what the user has set."""
    named = settings.mappings.get(MAPPING)
    values = {name: getattr(named, name) for name in _OWN if named and name in named.model_fields_set}
    try:
        return FenceMapping.model_validate(values | dict(flags.values))
    except ValidationError as error:
        fault = error.errors()[0]
        subject = f"--{str(fault['loc'][0]).replace('_', '-')}" if fault["loc"] else "The fences' mapping"
        raise UsageError(f"{subject} is wrong: {fault['msg'].removeprefix('Value error, ').rstrip('.')}.") from None


def with_mapping(settings: Settings, mapping: FenceMapping) -> Settings:
    """The settings, with this mapping in place of the events'."""
    own = {name: getattr(mapping, name) for name in {*_OWN, *mapping.model_fields_set}}
    own["no_position"] = mapping.no_position or ()  # A circle at 0,0 is not a receiver with no fix.
    # A fence has no time and no version.
    return settings.model_copy(update=own | {"fixed_time": "1970-01-01", "time_field": None, "order_by": "time"})
