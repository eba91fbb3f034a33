"""Lists the public surface, one fact on each line. At a release, run this module to add the documented facts to
surface.txt. A line is removed from that file only by hand, for a break that the changelog announces.
"""

import asyncio
import inspect
import re
from pathlib import Path

import click

import stream_app
from stream_app import Settings
from stream_app.archive.writing import metrics as archive_metrics
from stream_app.cli import cli
from stream_app.core.faults import Reason
from stream_app.core.state.stored import Checkpoint
from stream_app.probes import Probes
from stream_app.runtime.worker.metrics import WorkerMetrics
from stream_app.runtime.worker.metrics import routes as worker_routes
from stream_app.runtime.worker.stats import PartitionStats, WorkerStats
from stream_app.settings.cluster import Security
from stream_app.settings.kinds import choices_of
from stream_app.web.probes import PROBES
from stream_app.web.server import build

ROOT = Path(__file__).parents[2]
RELEASED = Path(__file__).with_name("surface.txt")
PROTOCOLS = ("__enter__", "__exit__", "__iter__", "__next__", "__len__", "__contains__", "__getitem__")

# Each function below yields tuples: a fact, and then the patterns that the docs must match to count as showing it.


def word(name):
    return rf"\b{re.escape(name)}\b"


def calls(label, function, *patterns):
    """A fact for each parameter, so that an optional one can be added. tests/commands/test_typing.py checks types."""
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    parameters = [one for one in parameters if one.kind is not one.VAR_KEYWORD]
    yield f"{label} needs ({', '.join(one.name for one in parameters if one.default is one.empty)})", *patterns
    for position, one in enumerate(parameters):
        if one.default is not one.empty:
            place = "keyword" if one.kind is one.KEYWORD_ONLY else f"argument {position}"
            yield f"{label} {place} {one.name}={one.default!r}", *patterns, word(one.name)


def members(name, kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("stream_app")]
    names = {member for base in own for member in (*vars(base), *inspect.get_annotations(base))}
    if any("__init__" in vars(base) for base in own):
        yield from calls(f"python {name}", kind, rf"\b{name}\(")
    for base in {"Mapping", "Exception"}.intersection(base.__name__ for base in kind.__mro__):
        yield f"python {name} is {base}", word(name)
    for member in PROTOCOLS:
        if hasattr(kind, member) and kind is not Settings:
            yield f"python {name}.{member}", word(name)
    for member in names.difference(Settings.model_fields if kind is Settings else ()):
        if member == "__geo_interface__" or not member.startswith(("_", "model_")):
            patterns = rf"(?i)\b{name}\b", rf"[`.]{member}\b"
            yield f"python {name}.{member}", *patterns
            if inspect.isroutine(method := getattr(kind, member, None)):
                yield from calls(f"python {name}.{member}", method, *patterns)


def python_api():
    for name in stream_app.__all__:
        value = getattr(stream_app, name)
        yield f"python {name}", word(name)
        yield from members(name, value) if inspect.isclass(value) else calls(f"python {name}", value, word(name))


def commands(command=cli, path="stream-app"):
    """docs/reference.md shows all of these. tests/commands/test_flags.py checks which settings a command takes."""
    yield (f"command {path}",)
    arguments = [one for one in command.params if isinstance(one, click.Argument)]
    for one in command.params:
        if one.name.startswith("setting_"):
            yield (f"setting flag {'/'.join(one.opts + one.secondary_opts)}",)
            continue
        spelt = f"argument {arguments.index(one)}" if one in arguments else "/".join(one.opts + one.secondary_opts)
        yield from ((f"command {path} {spelt} {value}",) for value in values(one))
    for name, below in getattr(command, "commands", {}).items():
        yield from commands(below, f"{path} {name}")


def values(parameter):
    """What an argument or an option accepts, with a text for each choice, so that a choice can be added."""
    kind = parameter.to_info_dict()["type"]
    notes = {"required": parameter.required, "repeated": parameter.multiple or parameter.nargs == -1}
    details = [name for name, is_so in notes.items() if is_so]
    if isinstance(parameter.default, str | int | float) and parameter.default:
        details.append(f"default={parameter.default!r}")
    # What may be repeated may still be given once.
    forms = {tuple(details), tuple(name for name in details if name != "repeated")}
    return [" ".join([choice, *form]) for choice in kind.get("choices", [kind["name"]]) for form in forms]


def settings():
    for prefix, model in ("", Settings), ("kafka.", Security):
        for name, field in model.model_fields.items():
            yield (f"setting {prefix}{name} default={field.default!r}",)
            yield from ((f"setting {prefix}{name} may be {choice}",) for choice in choices_of(field))


def routes(server, stats):
    for route in server.router.routes():
        path = route.resource.canonical
        start = path.partition("{")[0].rstrip("/")
        yield f"route serve {route.method} {path}", rf"(?<![a-z]){re.escape(start)}\b"
    yield from ((f"route worker GET {path}",) for path in worker_routes(stats))


def metrics(server, stats):
    def shown(name):
        return re.sub(r"^stream_app_(command_|archive_)?|_(bucket|count|sum)$", "", name)

    probes = Probes(Settings.load(), "poll", [], lambda: {"any": 1})
    for family in *WorkerMetrics(stats).collect(), *probes.collect():
        for sample in family.samples:
            is_fixed = {"outcome", "kind", "reason"}.intersection(() if "command" in sample.labels else sample.labels)
            labels = sorted(f"{name}={value}" if name in is_fixed else name for name, value in sample.labels.items())
            yield f"metric {family.type} {sample.name} {' '.join(labels)}", shown(sample.name)
    for family in server[PROBES].registry.collect():
        if family.name.startswith("stream_app_") and not family.name.startswith("stream_app_command_"):
            yield f"metric {family.type} {family.name}", shown(family.name)
    yield from ((f"metric gauge {archive_metrics.PREFIX}{name}", name) for name in archive_metrics.METRICS)


def surface():
    """Every fact, with the patterns that the docs must match to count as showing it."""

    async def built():
        return build(Settings.load())

    server, loaded = asyncio.run(built()), Settings.load(sources="north", expire_after="1h")
    tallies = {"merge.union": 1, "repair.clamp": 1, "crossing.enter": 1, "expired": 1}
    checkpoint = Checkpoint(rules=loaded.rules, tallies=tallies, fences=1)
    stats = WorkerStats(loaded, {0: PartitionStats(checkpoint)})
    reasons = ((f"reason {reason}", word(reason)) for reason in Reason)
    facts = *python_api(), *commands(), *settings(), *routes(server, stats), *metrics(server, stats), *reasons
    return {fact: patterns for fact, *patterns in facts}


def documented():
    docs = "\n".join(path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
    return {fact for fact, patterns in surface().items() if all(re.search(pattern, docs) for pattern in patterns)}


def released():
    return set(RELEASED.read_text().splitlines())


if __name__ == "__main__":
    RELEASED.write_text("".join(f"{fact}\n" for fact in sorted(released() | documented())))
