"""The report of `analyze`: lateness, the curve of `max_wait`, wrong clocks and recommendations. No I/O."""

import math
from collections import defaultdict
from itertools import chain
from statistics import median_low

import numpy as np

from ...core.formats.times import EARLIEST_NS, LATEST_NS, NS_PER_MS
from ...core.rules import MIB, Rules
from ...text import counted, setting_text, size_text, span, table, wait_above
from .. import Report
from ..status.staleness import AHEAD_MS, FAR_OFF_MS
from .silences import advise_on_expiry, expiry_lines
from .simulate import LOST, ON_TIME, Numbers, Simulation, quantiles_s

# The recommendation keeps this share of the events that any wait could keep.
_TARGET = 0.999
_WAITS_MS = tuple(1000 * s for s in (0, 1, 2, 5, 10, 30, 60, 120, 300, 900, 3600, 6 * 3600, 86_400))
# The memory that a held event takes on top of its record's size, measured with tracemalloc on small points of distinct
# features.
_EVENT_OVERHEAD = 600
# A rejected time may have any number of digits, so skews are capped at the whole range of valid times.
_SKEW_MAX_MS = (LATEST_NS - EARLIEST_NS) // NS_PER_MS
_CLOCKS_SHOWN = 10
_BAR_WIDTH = 30


def advise(simulations: list[Simulation], rules: Rules, refused: list[tuple[str, int]], *, estimated: bool) -> Report:
    """`refused` has the feature and the clock skew of each event that a way in rejected for its date.

    `estimated` says that arrival times were derived from event times. An event that is dated after its arrival is then
    no sign of a wrong clock.
    """
    late_ms = np.concatenate([simulation.late_ms for simulation in simulations])
    features = [feature for simulation in simulations for feature in simulation.features]
    clocks = _wrong_clocks(simulations, features, refused, estimated=estimated)
    suspects = {clock["feature_id"] for clock in clocks}
    keepable = late_ms != LOST
    trusted = keepable & np.array([feature not in suspects for feature in features], dtype=bool)
    best_ms = _recommended_wait(late_ms[trusted if trusted.any() else keepable])
    lateness = late_ms[keepable & (late_ms != ON_TIME)]
    enough_ms = max(best_ms, int(lateness.max(initial=0)) + 1)
    waits = {wait for wait, before in zip(_WAITS_MS, (-1, *_WAITS_MS), strict=False) if before < enough_ms}
    waits |= {best_ms} | ({rules.max_wait_ms} if rules.max_wait_ms is not None else set())
    curve = {wait: _curve_point(simulations, wait, len(late_ms), rules) for wait in sorted(waits)}
    return {
        "records": sum(simulation.counts.read for simulation in simulations),
        "events": len(late_ms),
        "features": len(set(features)),
        "duplicate": sum(simulation.counts.duplicate for simulation in simulations),
        "rejected": sum(simulation.counts.rejected for simulation in simulations),
        "arrival_estimated": estimated,
        "late": len(lateness),
        "late_seconds": quantiles_s(lateness),
        "stale_at_any_wait": int((~keepable).sum()),
        "patches_and_merges": sum(simulation.partial for simulation in simulations),
        "max_wait": setting_text(rules.max_wait_ms),
        "recommended": curve[best_ms],
        "curve": list(curve.values()),
        "wrong_clocks": clocks,
        "expiry": advise_on_expiry(simulations, rules, suspects),
    }


def advice_text(report: Report) -> str:
    lines = [
        f"{counted(report['events'], 'distinct event')} of {counted(report['features'], 'feature')}, "
        f"beside {counted(report['duplicate'], 'duplicate')} and {report['rejected']:,} rejected."
    ]
    if report["limited"]:
        lines.append("There are more records than --limit: raise it to take them all.")
    if report["arrival_estimated"]:
        lines += [
            "Arrival times are estimated, as if the lines had come live in this order: see --arrival-field.",
            "A file that is sent all at once needs a wait no longer than the sending takes.",
        ]
    if report["late"]:
        spans = {name: span(seconds * 1000) for name, seconds in report["late_seconds"].items()}
        lines.append(
            f"{report['late']:,} came after a newer event of their feature: half of them within {spans['median']}, "
            f"90% within {spans['p90']}, 99% within {spans['p99']}, all within {spans['max']}."
        )
    else:
        lines.append("None that a wait could keep came after a newer event of its feature.")
    if lost := report["stale_at_any_wait"]:
        lines.append(f"{lost:,} came after the watermark or a version had released a newer one: no wait keeps those.")
    if partial := report["patches_and_merges"]:
        lines.append(
            f"{partial:,} are patches or merges. A late one may still apply, so the shares are the least kept."
        )
    lines += ["", *_curve_lines(report), "", _recommendation(report["recommended"])]
    lines += ["", *expiry_lines(report["expiry"])]
    if clocks := report["wrong_clocks"]:
        rows = [
            (clock["feature_id"], clock["events"], f"{span(abs(off := clock['off_seconds']) * 1000)} "
             + ("ahead" if off > 0 else "behind, or a backlog"))
            for clock in clocks[:_CLOCKS_SHOWN]
        ]  # fmt: skip
        lines += ["", f"Wrong clocks, left out of the recommendation: {counted(len(clocks), 'feature')}."]
        lines += table(("feature", "events", "dated"), rows)
        if len(clocks) > _CLOCKS_SHOWN:
            lines.append(f"and {len(clocks) - _CLOCKS_SHOWN:,} more, which --json lists.")
    return "\n".join(lines)


def _recommended_wait(late_ms: Numbers) -> int:
    needed = int(np.quantile(late_ms, _TARGET, method="inverted_cdf")) if len(late_ms) else ON_TIME
    return 0 if needed == ON_TIME else wait_above(needed)


def _curve_point(simulations: list[Simulation], wait_ms: int, events: int, rules: Rules) -> Report:
    peaks = [simulation.peak(wait_ms) for simulation in simulations]
    kept = sum(simulation.kept(wait_ms) for simulation in simulations)
    most, largest = max(peak.events for peak in peaks), max(peak.size for peak in peaks)
    needs: dict[str, object] = {"max_held": most} if most > rules.max_held else {}
    if largest > rules.max_held_bytes:
        needs["max_held_size"] = f"{math.ceil(largest / MIB)}MiB"
    return {
        "max_wait": setting_text(wait_ms),
        "kept": kept,
        "kept_share": kept / events if events else 1.0,
        "held": sum(peak.events for peak in peaks),
        "memory_bytes": sum(peak.size + _EVENT_OVERHEAD * peak.events for peak in peaks),
        "needs": needs,
    }


def _wrong_clocks(
    simulations: list[Simulation], features: list[str], refused: list[tuple[str, int]], *, estimated: bool
) -> list[Report]:
    """The features with events dated after their arrival, or far from the stream's usual skew. Most events first."""
    skews: defaultdict[str, list[int]] = defaultdict(list)
    for feature, skew in chain(refused, *(simulation.from_the_future for simulation in simulations)):
        skews[feature].append(min(skew, _SKEW_MAX_MS))
    if features:
        skew_ms = np.concatenate([simulation.skew_ms for simulation in simulations])
        low, usual, high = np.quantile(skew_ms, (0.25, 0.5, 0.75))
        usual = min(usual, 0)
        wrong = np.abs(skew_ms - usual) > max(FAR_OFF_MS, 10 * (high - low))
        for index in np.flatnonzero(wrong if estimated else wrong | (skew_ms > AHEAD_MS)):
            skews[features[index]].append(int(skew_ms[index] - usual))
    return [
        {"feature_id": feature, "events": len(found), "off_seconds": median_low(found) / 1000}
        for feature, found in sorted(skews.items(), key=lambda item: (-len(item[1]), item[0]))
    ]


def _curve_lines(report: Report) -> list[str]:
    """The bars start at the share that a `max_wait` of 0s keeps. Starting from zero, they would all look alike."""
    floor = report["curve"][0]["kept_share"]
    rows = []
    for point in report["curve"]:
        filled = math.floor(_BAR_WIDTH * ((point["kept_share"] - floor) / (1 - floor) if floor < 1 else 1))
        notes = ["recommended"] if point == report["recommended"] else []
        if point["max_wait"] == report["max_wait"]:
            notes.append("now")
        notes += [f"needs a higher {name}" for name in point["needs"]]
        bar = "█" * filled + "·" * (_BAR_WIDTH - filled)
        memory = size_text(point["memory_bytes"]).rjust(9)
        rows.append(
            (point["max_wait"], _percent(point["kept_share"]).rjust(7), bar, point["held"], memory, ", ".join(notes))
        )
    scale = _percent(floor).ljust(_BAR_WIDTH - 4) + "100%"
    return table(("max_wait", "   kept", scale, "held", "   memory", ""), rows)


def _recommendation(point: Report) -> str:
    settings = [f'max_wait = "{point["max_wait"]}"']
    settings += [f"{name} = {value!r}".replace("'", '"') for name, value in point["needs"].items()]
    return (
        f"Recommended: {', '.join(settings)}. It keeps {_percent(point['kept_share'])} of the history, "
        f"in about {size_text(point['memory_bytes'])} of memory."
    )


def _percent(share: float) -> str:
    """Rounded down, so that 100% means every event."""
    return f"{math.floor(round(share * 10_000, 6)) / 100:.2f}%"
