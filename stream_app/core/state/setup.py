"""Which rules apply at which offset, and which changes of the rules the stored state can bear."""

from ..faults import IncompatibleState
from ..formats.codecs import to_json
from ..rules import FIXED_FOR_LIFE, Rules
from .stored import FORMAT, Setup

History = list[tuple[int, Rules]]


def next_setup(stored: Setup | None, partitions: int, rules: Rules, start: int, history: History | None) -> Setup:
    """The stored setup with `rules` from the offset `start` on; or, for a replay, with a whole `history`."""
    if stored is None:
        return Setup(FORMAT, partitions, history or [(0, rules)])
    check_compatible(stored, rules, partitions)
    if history is None:
        history = [entry for entry in stored.history if entry[0] < start]
        if not history or history[-1][1] != rules:
            history.append((start, rules))
    return Setup(FORMAT, partitions, history)


def rules_at(setup: Setup, offset: int) -> tuple[Rules, int | None]:
    """The rules that apply at this offset, and the offset at which the next ones begin."""
    begun = max(1, sum(start <= offset for start, _ in setup.history))
    return setup.history[begun - 1][1], setup.history[begun][0] if begun < len(setup.history) else None


def check_compatible(stored: Setup, rules: Rules, partitions: int) -> None:
    """Refuse settings under which the stored state would mean something else."""
    found = {"partitions": (stored.partitions, partitions)}
    found |= {name: (getattr(stored.history[-1][1], name), getattr(rules, name)) for name in FIXED_FOR_LIFE}
    for name, (was, now) in found.items():
        if was != now:
            raise IncompatibleState(
                f"`{name}` is {to_json(now).decode()} but the stored state was made with {to_json(was).decode()}: "
                "set it back, or build a new instance with `stream-app replay --into NAME`."
            )
