"""Each measure's runs, and the two tables that are made of them."""

import sys
from collections import defaultdict
from statistics import median
from typing import NamedTuple

PRODUCT, STREAMS, QUIX, FAUST = "stream-app", "Kafka Streams", "Quix Streams", "Plain Faust"
MANY, STREAMS_MANY = "500,000 features", "Kafka Streams, 500,000 features"
RICH, UNCOMPILED, RELEASED = "Rich events", "Uncompiled", "The last release"
RATE, CPU_RATE, MEMORY = "events/s", "events per CPU-second", "peak MiB"
PLAIN, BEFORE, EXPIRY = "No fences or expiry", "Before either was built", "With expiry"
COLD, WARM = "A redrawn fence, first after a restart", "A redrawn fence, later"
STANDING, EXPIRING = "Taking the features in", "All expire at once"
FOREIGN, WHOLE_PATH = "Events with unknown members", "The whole path"
WITH_BROKER, CORE_SHARE = "events per CPU-second, with the broker's", "% of a core"
LONGEST_COMMIT = "s or less for each commit"

Key = tuple[str, str]  # What ran, and the unit.


class Ratio(NamedTuple):
    name: str
    of: Key
    to: Key | None
    at_least: float | None = None
    at_most: float | None = None


def fenced(count: int) -> str:
    return f"{count:,} fences"


def live_at(engine: str, rate: int) -> str:
    return f"{engine}, live at {rate:,} events/s"


def _live_ratios(rate: int, at_least: float | None = None, with_broker: float | None = None) -> list[Ratio]:
    ours, theirs = live_at(PRODUCT, rate), live_at(STREAMS, rate)
    name = f"Live at {rate:,} events/s, per CPU-second, against Kafka Streams"
    return [
        Ratio(name, (ours, CPU_RATE), (theirs, CPU_RATE), at_least),
        Ratio("The same, with the broker's CPU", (ours, WITH_BROKER), (theirs, WITH_BROKER), with_broker),
    ]


RATIOS = [
    *_live_ratios(10_000, 2.5, 2),
    *_live_ratios(1000),
    *_live_ratios(30_000),
    Ratio("A backlog, per CPU-second, against Kafka Streams", (PRODUCT, CPU_RATE), (STREAMS, CPU_RATE), 2.5),
    Ratio("The same with 500,000 features", (MANY, CPU_RATE), (STREAMS_MANY, CPU_RATE), 2),
    Ratio("The same with unknown members, against plain events", (FOREIGN, CPU_RATE), (PRODUCT, CPU_RATE), 0.9),
    Ratio("The same for rich events, against plain ones", (RICH, CPU_RATE), (PRODUCT, CPU_RATE), 0.7),
    Ratio("The same uncompiled, against compiled", (UNCOMPILED, CPU_RATE), (PRODUCT, CPU_RATE)),
    Ratio("The same uncompiled, against the last release", (UNCOMPILED, CPU_RATE), (RELEASED, CPU_RATE), 0.9),
    Ratio("Events per CPU-second, against Quix Streams", (PRODUCT, CPU_RATE), (QUIX, CPU_RATE), 3.5),
    Ratio("Events/s, against Kafka Streams", (PRODUCT, RATE), (STREAMS, RATE)),
    Ratio("Events/s, against Quix Streams", (PRODUCT, RATE), (QUIX, RATE)),
    Ratio("Events/s, against plain Faust", (PRODUCT, RATE), (FAUST, RATE), 12),
    Ratio("Peak memory, against Kafka Streams", (PRODUCT, MEMORY), (STREAMS, MEMORY), at_most=0.35),
    Ratio("Latency p50, against Kafka Streams", (PRODUCT, "ms at p50"), (STREAMS, "ms at p50"), at_most=0.51),
    Ratio("Latency p99, against Kafka Streams", (PRODUCT, "ms at p99"), (STREAMS, "ms at p99"), at_most=0.68),
    Ratio("500,000 features, against 50,000", (MANY, RATE), (PRODUCT, RATE)),
    Ratio("Two workers, against one", ("Two workers", RATE), (PRODUCT, RATE)),
    Ratio("32 partitions, against 4", ("32 partitions", RATE), (PRODUCT, RATE)),
    Ratio("Polygons, against the bare loop", ("Polygons", RATE), ("Polygons, bare loop", RATE), 1),
    Ratio("Restore, against processing", ("Restore", "records/s"), (PRODUCT, RATE), 3),
    Ratio("`send`, against one worker", ("`send`", RATE), (PRODUCT, RATE), 1),
    Ratio("% of a core when idle", ("Idle", CORE_SHARE), None, at_most=2),
    Ratio("Peak MiB with 5 million features", ("5 million features", MEMORY), None, at_most=599),
    Ratio("Events per CPU-second with both off, against before", (PLAIN, CPU_RATE), (BEFORE, CPU_RATE), 0.97),
    Ratio("The same with expiry, against the plain job", (EXPIRY, CPU_RATE), (PLAIN, CPU_RATE), 0.85),
    Ratio("The same with 10,000 fences", (fenced(10_000), CPU_RATE), (PLAIN, CPU_RATE), 0.85),
    Ratio("The same with 100,000 fences", (fenced(100_000), CPU_RATE), (PLAIN, CPU_RATE), 0.4),
    Ratio(
        "Events/s with 10,000 fences, against the bare loop",
        (fenced(10_000), RATE),
        (f"{fenced(10_000)}, bare loop", RATE),
    ),
    Ratio("Seconds to settle a redrawn fence, first after a restart", (COLD, "s"), None, at_most=2),
    Ratio("Seconds to settle a later one", (WARM, "s"), None, at_most=2),
    Ratio(
        "Seconds for the longest commit as all expire, of the 10 allowed", (EXPIRING, LONGEST_COMMIT), None, at_most=2.5
    ),
    Ratio("Peak memory as all expire, against taking them in", (EXPIRING, MEMORY), (STANDING, MEMORY), at_most=1),
]


class Figures:
    def __init__(self) -> None:
        self.runs: dict[Key, list[float]] = defaultdict(list)

    def add(self, what: str, unit: str, value: float) -> None:
        self.runs[what, unit].append(value)
        print(f"{what}: {_number(value)} {unit}", file=sys.stderr, flush=True)

    def tables(self) -> str:
        """As Markdown."""
        lines = ["| Measure | Result | Target |", "|---|---|---|"]
        for ratio in RATIOS:
            if ratio.of in self.runs and (ratio.to is None or ratio.to in self.runs):
                value = median(self.runs[ratio.of]) / (median(self.runs[ratio.to]) if ratio.to else 1)
                lines.append(f"| {ratio.name} | {_number(value)} | {_target(ratio, value)} |")
        lines += ["", "| What ran | Median | Range | Runs |", "|---|---|---|---|"]
        for (what, unit), runs in self.runs.items():
            span = f"{_number(min(runs))} to {_number(max(runs))}"
            lines.append(f"| {what} | {_number(median(runs))} {unit} | {span} | {len(runs)} |")
        return "\n".join(lines)


def _target(ratio: Ratio, value: float) -> str:
    if ratio.at_least is not None:
        return f"at least {ratio.at_least:,}" + ("" if value >= ratio.at_least else ": **missed**")
    if ratio.at_most is not None:
        return f"at most {ratio.at_most:,}" + ("" if value <= ratio.at_most else ": **missed**")
    return ""


def _number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"
