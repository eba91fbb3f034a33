"""Commands that say what is going on."""

import click

COMMANDS: list[click.Command] = []
