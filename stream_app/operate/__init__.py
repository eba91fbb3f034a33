"""What an operator asks: how is it going, where is my event, and how long should events wait."""

from typing import Any

Report = dict[str, Any]  # What --json prints.
