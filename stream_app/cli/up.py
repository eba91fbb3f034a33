"""The command that runs a whole server."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from ..errors import UsageError
from ..settings import Settings
from ..settings.services import ServiceSettings
from .calling import run_command
from .options import command, given_settings, load_settings, settings_commands
from .printing import say

if TYPE_CHECKING:
    from ..up.plan import ServiceCall

_KEEP_RUNNING = ("poll", "intake", "sink postgis", "sink webhook", "fences follow")
_END = ("send", "fences load")
_SECRETS = ("token", "write_token", "hmac_secret", "webhook_secret")


@command(
    "workers", "name", "host", "port", "max_wait", "timezone", "reducers",
    also=[ServiceSettings, tuple(Settings.model_fields)],
    examples={
        "A map that takes data, at http://127.0.0.1:8080/": "up",
        "With a public feed on it": 'up "poll https://fires.example/now.geojson --snapshot"',
        "Two instances that work together": "up --config trucks.toml --config fires.toml",
    },
)  # fmt: skip
@click.argument("more_services", nargs=-1, metavar="[SERVICE]...")
@click.option("--print-systemd", is_flag=True, help="Start nothing, and print a systemd unit that makes this call.")
def up(settings: Settings, more_services: tuple[str, ...], print_systemd: bool) -> None:
    """Run everything on this machine, with one log and one port.

    It starts a local Kafka if `brokers` is local and nothing answers there, then the workers, `serve` with the archive,
    `reduce` if there are `reducers`, and each SERVICE and entry of `services`. It restarts whatever dies.

    A SERVICE is a quoted call of poll, intake, sink, fences follow, fences load or send. Give --config once for each
    instance. Flags apply to all of them, and a SERVICE belongs to the first.
    """
    from ..up.plan import PlannedInstance, plan_server
    from ..up.supervisor import run_server
    from ..up.systemd import unit_text

    flags, instances = given_settings(), list[PlannedInstance]()
    for config in click.get_current_context().params["config"] or [None]:
        arguments = {"config": config} | flags
        own = Settings.load(**arguments)
        texts = (*own.services, *(() if instances else more_services))
        instances.append(PlannedInstance(own, arguments, [_parsed(text, arguments, print_systemd) for text in texts]))
    if not print_systemd:
        run_server(plan_server(instances, run_command, say))
    elif secret := next((name for name in _SECRETS if name in flags), None):
        raise UsageError(
            f"Anyone can read a unit: leave --{secret.replace('_', '-')} out, and see its EnvironmentFile."
        )
    else:
        click.echo(unit_text([word for word in sys.argv[1:] if word != "--print-systemd"]))


def _parsed(text: str, arguments: Mapping[str, Any], is_for_later: bool) -> "ServiceCall":
    """Check a service's command and flags now, and not once everything else has started."""
    from ..up.plan import ServiceCall, words_of

    words = words_of(text, expands=not is_for_later)
    name = next((one for one in (*_KEEP_RUNNING, *_END) if words[: len(one.split())] == one.split()), None)
    if name is None:
        raise UsageError(f"A service must begin with one of: {', '.join((*_KEEP_RUNNING, *_END))}.")
    try:
        with settings_commands()[name].make_context(name, words[len(name.split()) :], obj=arguments) as context:
            if not is_for_later:
                load_settings()
    except (click.ClickException, UsageError) as error:
        cause = error.format_message() if isinstance(error, click.ClickException) else str(error)
        raise UsageError(f"The service `{name}` is wrong. {cause}") from None
    given = context.params
    ends = (
        any(given.get(flag) for flag in ("once", "until_caught_up", "until", "correct")) or given.get("follow") is False
    )
    return ServiceCall(name, words, ends or name in _END, given["setting_port"] is not None)
