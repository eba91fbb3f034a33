"""The operator's commands: those that inspect an instance, and those that rebuild, copy or erase its state."""

from typing import Any

Report = dict[str, Any]  # A command's result, as `--json` prints it.
