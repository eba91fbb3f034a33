"""Lists the public surface, a fact on each line. It runs on the released commit too, where it made `surface.txt`."""

import asyncio
import inspect
import sys
from pkgutil import resolve_name
from typing import Literal, get_args, get_origin

import click

import stream_app
from stream_app.cli import cli
from stream_app.core.faults import Reason
from stream_app.web.server import build

Settings = stream_app.Settings
PROTOCOLS = {"__enter__", "__exit__", "__iter__", "__next__", "__len__", "__contains__", "__getitem__"}
PROTOCOLS |= {"__geo_interface__"}
ONLY_RETURNED = {"Job", "Revisions"}  # Their constructors take private objects.


def private(released, current):
    """An object that is no public name, and has moved since the release."""
    try:
        return resolve_name(f"stream_app.{current}")
    except ImportError:
        return resolve_name(f"stream_app.{released}")


def signature(function):
    """Names, kinds and defaults. Annotations name private modules, and tests/commands/test_typing.py checks them."""
    parameters = [one.replace(annotation=one.empty) for one in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(parameters))


def members(kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("stream_app")]
    if kind is not Settings:
        yield f"is {', '.join(base.__name__ for base in kind.__mro__[:-1] if base not in own) or 'object'}"
        if any("__init__" in vars(base) for base in own) and kind.__name__ not in ONLY_RETURNED:
            yield f"takes {signature(kind)}"
        yield from {f"has {name}" for base in own for name in inspect.get_annotations(base) if name[0] != "_"}
    for name in {name for base in own for name in vars(base)}:
        if (name[0] != "_" or name in PROTOCOLS) and not name.startswith("model_"):
            member = getattr(kind, name)
            yield f"has {name}{signature(member) if inspect.isroutine(member) else ''}"


def python_api():
    for name in stream_app.__all__:
        yield f"name {name}"
    found = {name: getattr(stream_app, name) for name in stream_app.__all__}
    for name, value in (found | {"Revisions": resolve_name("stream_app.ways_out.reader:Revisions")}).items():
        if inspect.isclass(value):
            yield from (f"class {name} {fact}" for fact in members(value))
        else:
            yield f"function {name}{signature(value)}"


def commands(command=cli, path="stream-app"):
    settings = {one.name for one in command.params if one.name.startswith("setting_")}
    assert len(settings) in (0, len(Settings.model_fields))
    yield f"command {path}{' takes every setting' * bool(settings)}"
    for position, one in enumerate(one for one in command.params if isinstance(one, click.Argument)):
        yield f"command {path} argument {position} {parameter(one)}"
    for one in command.params:
        if isinstance(one, click.Option):
            flags = "/".join(one.opts + one.secondary_opts)
            yield f"setting flag {flags}" if one.name in settings else f"command {path} {flags} {parameter(one)}"
    for name, below in getattr(command, "commands", {}).items():
        yield from commands(below, f"{path} {name}")


def parameter(one):
    info = one.to_info_dict()
    kind = "|".join(info["type"].get("choices", ())) or info["type"]["name"]
    notes = {"required": one.required, "repeated": one.multiple or one.nargs == -1}
    default = [f"default={one.default!r}"] if isinstance(one.default, str | int | float) and one.default else []
    return " ".join([kind, *(name for name, is_so in notes.items() if is_so), *default])


def settings():
    security = type(Settings.load().kafka)
    for prefix, model in ("", Settings), ("kafka.", security):
        for name, field in model.model_fields.items():
            choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
            default = "{}" if isinstance(field.default, security) else repr(field.default)
            yield f"setting {prefix}{name} default={default} {'|'.join(choices)}".rstrip()


def routes_and_metrics():
    async def served():
        return build(Settings.load()).router.routes()

    for route in asyncio.run(served()):
        yield f"route serve {route.method} {route.resource.canonical}"
    loaded = Settings.load(sources="north")
    checkpoint = private("core.stored:Checkpoint", "core.state.stored:Checkpoint")(
        rules=loaded.rules, tallies={"merge.union": 1, "repair.clamp": 1}
    )
    partition = private("runtime.vitals:PartitionVitals", "runtime.worker.stats:PartitionStats")(checkpoint)
    stats = private("runtime.vitals:Vitals", "runtime.worker.stats:WorkerStats")(loaded, {0: partition})
    for path in private("operate.monitoring:routes", "runtime.worker.monitoring:routes")(stats):
        yield f"route worker GET {path}"
    for family in private("operate.metrics:WorkerMetrics", "runtime.worker.metrics:WorkerMetrics")(stats).collect():
        for sample in family.samples:
            labels = (f"{k}={v}" if k in ("outcome", "kind", "reason", "le") else k for k, v in sample.labels.items())
            yield f"metric {family.type} {sample.name} {' '.join(sorted(labels))}"


def surface():
    reasons = (f"reason {reason}" for reason in Reason)
    return {*python_api(), *commands(), *settings(), *routes_and_metrics(), *reasons}


if __name__ == "__main__":
    sys.stdout.writelines(f"{line}\n" for line in sorted(surface()))
