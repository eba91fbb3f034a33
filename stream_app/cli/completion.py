"""The command that prints a shell's completion script."""

import click
from click.shell_completion import get_completion_class

from .help import PROGRAM, ExplainedCommand
from .options import cli


@cli.command(
    cls=ExplainedCommand,
    examples={
        "Bash": "completion bash >> ~/.bashrc",
        "Zsh, where ~/.zshrc runs compinit": "completion zsh >> ~/.zshrc",
        "Fish": "completion fish > ~/.config/fish/completions/stream-app.fish",
    },
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script for tab completion in your shell.

    The script completes commands, flags, their choices and file names. Bash must be 4.4 or newer.
    """
    script = get_completion_class(shell)
    assert script is not None
    # The script calls the program with this variable set, and click then prints the candidates.
    click.echo(script(cli, {}, PROGRAM, "_STREAM_APP_COMPLETE").source())
