"""What a successful `verify` has covered, and the text that says so."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...core.version import VERSION
from ...kafka.reading import format_offsets
from ...settings import Settings
from ...text import counted, instant_ms, partitions_text
from .baseline import Baseline


class Verified(NamedTuple):
    equal: int
    compacted: int
    equal_before: int  # How many last revisions from before the baseline agree with its table.
    baseline: Baseline | None
    has_crossings: bool  # False if the crossings were not compared, because retention has removed the first ones.
    # If the check started again after an upgrade: the earlier releases, and where the longer replay had differed.
    after_upgrade: tuple[list[str], str] | None = None
    unconfirmed: str | None = None  # Where a replay differed whose baseline was not known to be intact.


def coverage_text(settings: Settings, partitions: Sequence[Verified]) -> str:
    equal, compacted = sum(one.equal for one in partitions), sum(one.compacted for one in partitions)
    rest = f", and {compacted:,} more have been compacted away" if compacted else ""
    lines = [f"{settings.topic('state')} agrees with a replay: {equal:,} revisions are the same{rest}."]
    upgraded = {number: one.after_upgrade for number, one in enumerate(partitions) if one.after_upgrade}
    is_from_backup = any(one.baseline and one.baseline.is_backup for one in partitions)
    if trimmed := [number for number, one in enumerate(partitions) if one.baseline and number not in upgraded]:
        cause = f"The log does not reach back to the beginning of {partitions_text(trimmed)}"
        if is_from_backup:
            cause = "A backup was given"
        lines.append(f"{cause}, {_baseline_text(partitions, trimmed)}")
    if upgraded:
        releases = " and ".join(dict.fromkeys(release for releases, _ in upgraded.values() for release in releases))
        cause = f"Release {releases} has worked on {partitions_text(upgraded)} under other rules than {VERSION}'s"
        lines.append(f"{cause}, {_baseline_text(partitions, upgraded)} The other earlier revisions were not compared.")
        lines += [f"{where} under the rules of {VERSION} alone." for _, where in upgraded.values()]
    if unconfirmed := [one.unconfirmed for one in partitions if one.unconfirmed]:
        lines += [f"{where} in a replay from an older state." for where in unconfirmed]
        lines.append(
            "That proves no fault, since Kafka may have been compacting that state. To check revisions of that age, "
            f"raise min.compaction.lag.ms on {settings.topic('changelog')}."
        )
    if skipped := [number for number, one in enumerate(partitions) if not one.has_crossings]:
        lines.append(f"The crossings of {partitions_text(skipped)} were not compared: retention has removed the first.")
    return "\n".join(lines)


def _baseline_text(partitions: Sequence[Verified], numbers: Iterable[int]) -> str:
    starts = {number: baseline for number in numbers if (baseline := partitions[number].baseline)}
    offsets = format_offsets({number: start.position for number, start in starts.items()})
    features = counted(sum(partitions[number].equal_before for number in starts), "feature")
    source = "backup" if any(one.is_backup for one in starts.values()) else "changelog"
    return (
        f"so the replay began with the {source}'s state, at offsets {offsets}: it covers all since "
        f"{instant_ms(max(start.at_ms for start in starts.values()))}. Of what came before, it compared the last "
        f"revision of {features} with that state."
    )
