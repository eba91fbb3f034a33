"""Commands that take revisions out."""

import click

COMMANDS: list[click.Command] = []
