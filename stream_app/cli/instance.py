"""Commands that run an instance."""

import click

COMMANDS: list[click.Command] = []
