"""Every setting, validated once. A setting can come from the file, from an environment variable or from a flag."""

import os
import re
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ..core.rules import Rules
from ..errors import UsageError
from .archive import Archive
from .cluster import Connection, Layout, Limits, LocalBroker, Security, flat_security
from .fences import Circles
from .http import HttpAccess, Listening
from .kinds import SettingsGroup
from .mapping import Files, NamedMappings, RecordMapping, SchemaRegistry
from .operating import Health, Logs, MapPage
from .outputs import FeedSettings, PostgisColumns, WebhookSigning
from .processing import Clock, Conflicts, DataFolder, Holding, Membership
from .reducers import Reducing
from .services import ServiceSettings
from .snapshots import Polling, SnapshotSettings
from .tracking import FenceSettings, TrackingSettings

DEFAULT_FILE = Path("stream-app.toml")
PREFIX = "STREAM_APP_"
# Kubernetes injects these variables for every Service in a pod's namespace. They have our prefix if the Service is
# named stream-app or stream-app-ANYTHING. An injected STREAM_APP_PORT differs from the setting only by its value.
_SERVICE_VARIABLE = re.compile(
    r"\w+_(SERVICE_HOST=.*|SERVICE_PORT(_\w+)?=\d+|PORT=(tcp|udp|sctp)://.*|PORT_\d+_(TCP|UDP|SCTP)(_[A-Z]+)?=.*)"
)
_CALL = "a flag or an argument"
_Tier = tuple[str, dict[str, Any]]  # The origin of some settings, as an error names it, and their values.
# The settings that decide the output, and the core's name for each.
RULE_OF = {
    **{name: name for name in ("order_by", "ties", "resolution", "references", "sources", "max_held", "timezone")},
    **{name: name for name in ("max_history", "split_antimeridian")},
    **{name: f"{name}_ms" for name in ("max_wait", "delay", "max_future", "expire_after", "fence_dwell", "fence_pass")},
    **{name: name for name in ("expires_field", "max_speed")},
    "forget_after": "forget_after_ms",
    "fence_margin": "fence_margin_m",
    "max_held_size": "max_held_bytes",
    "max_record_size": "max_record_bytes",
}
# The headings under which the help, the example file and docs/reference.md list the settings, in their order there.
HEADINGS: dict[str, tuple[type[SettingsGroup], ...]] = {
    "Ordering and time": (Holding, Clock),
    "Conflicts": (Conflicts,),
    "Tracking and fences": (TrackingSettings, FenceSettings, Circles),
    "Mapping": (RecordMapping, NamedMappings, SchemaRegistry),
    "Files": (Files,),
    "Snapshots and polling": (SnapshotSettings, Polling),
    "Archive": (Archive,),
    "Reducers": (Reducing,),
    "Sinks": (PostgisColumns, WebhookSigning),
    "HTTP": (Listening, HttpAccess),
    "Feed and map": (FeedSettings, MapPage),
    "Instance and cluster": (Connection, Layout, Limits, DataFolder, Membership, LocalBroker),
    "One server": (ServiceSettings,),
    "Health and logs": (Health, Logs),
}


class Settings(
    ServiceSettings, Reducing, Archive, MapPage, Logs, Health, FeedSettings, PostgisColumns, HttpAccess, Listening,
    SchemaRegistry, NamedMappings, Files, RecordMapping, Circles,
    Polling, SnapshotSettings, LocalBroker, Membership, DataFolder, FenceSettings, TrackingSettings,
    WebhookSigning, Conflicts, Holding, Clock, Limits, Layout, Connection,
):  # fmt: skip
    """The validated settings. Create them with `Settings.load`."""

    @classmethod
    def load(cls, config: str | os.PathLike[str] | None = None, **overrides: Any) -> "Settings":
        """Read the file, then the environment, then `overrides`; a later value wins. Write values as in the file."""
        tiers = [_from_file(config or os.environ.get(PREFIX + "CONFIG")), *_from_environment(), (_CALL, overrides)]
        values: dict[str, Any] = {}
        security: dict[str, Any] = {}
        origins: dict[str, str] = {}  # Where each setting came from. An entry of `[kafka]` is under `kafka.NAME`.
        for origin, tier in tiers:
            try:
                entries = flat_security(tier.get("kafka", {}))
            except (ValueError, AttributeError):
                remedy = "write a table, or name=value with commas between"
                raise UsageError(f"The setting `kafka` is wrong: {remedy}. It comes from {origin}.") from None
            values |= tier
            security |= entries
            origins |= dict.fromkeys([*(tier.keys() - {"kafka"}), *(f"kafka.{name}" for name in entries)], origin)
        try:
            return cls.model_validate(values | {"kafka": security})
        except ValidationError as error:
            raise UsageError(_error_text(error) + _origin_text(error, origins)) from None

    def topic(self, role: str) -> str:
        """The name of one of the instance's topics, groups or transactional ids."""
        return f"{self.name}.{role}"

    @property
    def rules(self) -> Rules:
        values = {rule: getattr(self, name) for name, rule in RULE_OF.items()}
        values |= {"references": dict(sorted(self.references.items())), "sources": tuple(sorted(set(self.sources)))}
        values |= {rule: int(values[rule]) for rule in ("max_held_bytes", "max_record_bytes")}
        return Rules(**values)


def names_by_heading() -> dict[str, list[str]]:
    return {heading: [name for group in groups for name in group.model_fields] for heading, groups in HEADINGS.items()}


def _from_file(path: str | os.PathLike[str] | None) -> _Tier:
    if path is None and not DEFAULT_FILE.exists():
        return "", {}
    file = Path(path or DEFAULT_FILE)
    try:
        return f"the file {file}", tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read the settings file {file} ({error.strerror}): check its path.") from None
    except ValueError as error:
        raise UsageError(f"The settings file {file} is not UTF-8 TOML ({error}): correct it.") from None


def _from_environment() -> list[_Tier]:
    """A tier for each variable. Single entries of `[kafka]`, such as STREAM_APP_KAFKA_SASL_PASSWORD, come last."""
    whole: list[_Tier] = []
    entries: list[_Tier] = []
    for variable, value in os.environ.items():
        name, origin = variable.removeprefix(PREFIX).lower(), f"the variable {variable}"
        if not variable.startswith(PREFIX) or name == "config" or _SERVICE_VARIABLE.fullmatch(f"{variable}={value}"):
            continue
        if name.startswith("kafka_"):
            entries.append((origin, {"kafka": {name.removeprefix("kafka_"): value}}))
        else:
            whole.append((origin, {name: value}))
    return whole + entries


def _origin_text(error: ValidationError, origins: dict[str, str]) -> str:
    """Say where the first error's settings came from. An error about several settings names them in its message."""
    fault = error.errors()[0]
    path = [str(part) for part in fault["loc"]]
    if path == ["kafka"]:
        names = [name for name in origins if name.startswith("kafka.")]
    else:
        names = [*path[:1], ".".join(path[:2])] if path else re.findall(r"\w+", fault["msg"])
    places = sorted({origins[name] for name in names if name in origins})
    return f" {'It comes' if path else 'They come'} from {' and '.join(places)}." if places else ""


def _error_text(error: ValidationError) -> str:
    """A sentence about the first error. It leaves out the value, which may be a secret."""
    fault = error.errors()[0]
    path = [str(part) for part in fault["loc"]]
    in_security = path[:1] == ["kafka"] and len(path) > 1
    name = f"kafka.{path[1].replace('_', '.')}" if in_security else ".".join(path)
    if fault["type"] != "extra_forbidden":
        subject = f"The setting `{name}` is" if name else "The settings are"
        return f"{subject} wrong: {fault['msg'].removeprefix('Value error, ').rstrip('.')}."
    if in_security:
        return f"Unknown setting `{name}`: use {', '.join(key.replace('_', '.') for key in Security.model_fields)}."
    close = get_close_matches(path[-1], Settings.model_fields, n=1)
    remedy = (
        f"did you mean `{close[0]}`?" if close else "remove it; `stream-app COMMAND --help-all` lists the settings."
    )
    return f"Unknown setting `{name}`: {remedy}"
