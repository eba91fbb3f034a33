"""The command line. A command checks its arguments, calls the code that does the work, and prints the result.

A command imports that code only when it runs, so that the help and shell completion start quickly.
"""

# Each of these modules adds its commands to `cli`.
from . import (  # noqa: F401
    completion,
    fences,
    history,
    inputs,
    instance,
    operating,
    outputs,
    polling,
    recovery,
    reducing,
    replaying,
    running,
    up,
)
from .calling import run_command as main
from .options import cli

__all__ = ["cli", "main"]
