"""Commands that bring events in."""

import click

COMMANDS: list[click.Command] = []
