"""Reads the records that `analyze` works on, from the log or from files."""

import math
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from itertools import chain, islice

import numpy as np
from msgspec.structs import replace

from ...core.faults import InvalidEvent, Reason, shown
from ...core.formats.codecs import from_json
from ...core.formats.times import EARLIEST_NS, LATEST_NS, NS_PER_MS, parse_time
from ...core.records import LogPartition, LogRecord, Message
from ...errors import StreamAppError, UsageError
from ...kafka.clients import now_ms, partition_of
from ...kafka.cluster import Cluster
from ...kafka.reading import read_range
from ...settings import Settings
from ...text import instant_ms
from ...ways_in.files.gtfs import settings_for
from ...ways_in.ingester import MappedRecord
from ...ways_in.mapping.dates import Dates
from ...ways_in.mapping.fields import Finder
from ...ways_in.sending import FileReader
from .. import Report
from ..dead_letters.listing import read_letters
from ..dead_letters.record import Letter, future_skew
from .advice import advise
from .simulate import simulate_waits


def analyze_log(settings: Settings, start: str | None, limit: int) -> Report:
    """Analyze up to `limit` offsets, divided among the partitions by size: those from `start` on, or the newest."""
    cluster = Cluster(settings)
    events, rules = cluster.topic("events"), cluster.workers_rules()
    firsts, ends = cluster.start_offsets(events), cluster.end_offsets(events, stable=True)
    asked = cluster.resolve_offsets(events, start or "start")
    starts = {number: min(max(firsts[number], asked[number]), end) for number, end in ends.items()}
    available = sum(ends.values()) - sum(starts.values())
    arrivals: list[int] = []

    def batches(number: int) -> Iterator[list[LogRecord]]:
        count = math.ceil((ends[number] - starts[number]) * min(1, limit / max(1, available)))
        first = starts[number] if start else ends[number] - count
        for records, _ in read_range(settings, events.name, number, first, first + count):
            arrivals.extend(record.timestamp for record in records[:1])
            yield records

    simulations = [simulate_waits(batches(number), rules, events.log_partition(number)) for number in ends]
    # A way in refuses an event from the future before it reaches the log.
    since = "start" if not arrivals or (available <= limit and not start) else str(instant_ms(min(arrivals)))
    rejected, _ = read_letters(cluster, since, [Reason.FUTURE_TIME])
    refused = [future_skew(record, written_ms, rules) for written_ms, record in rejected if record["stage"] != "core"]
    if not (refused or any(simulation.features or simulation.from_the_future for simulation in simulations)):
        raise StreamAppError(f"There are no valid events to analyze in {events.name}: send some, or name a file.")
    return advise(simulations, rules, refused, estimated=False) | {"limited": available > limit}


def analyze_files(settings: Settings, names: Sequence[str], arrival_field: str | None, limit: int) -> Report:
    """Analyze the first `limit` records, partitioned as `send` would partition them."""
    reader, began_ms = FileReader(names, settings_for(names, settings), "analyze"), now_ms()
    rules, dates = settings.rules, Dates(settings.rules.zone, settings.time_format, settings.date_order)
    future: list[Letter] = []

    def on_dead_letter(message: Message) -> None:
        if (dead_letter := from_json(message[1] or b""))["reason"] == Reason.FUTURE_TIME:
            future.append(dead_letter)

    def timestamp(mapped: MappedRecord) -> int:
        return _arrival_ms(mapped, arrival_field, dates) if arrival_field else _event_time_ms(mapped, rules.zone)

    accepted = chain.from_iterable(batch for _, batch in reader.batches(on_dead_letter))
    records = [LogRecord(0, timestamp(mapped), mapped.key, mapped.value) for mapped in islice(accepted, limit)]
    limited = next(accepted, None) is not None
    if not any(record.key for record in records):
        raise StreamAppError("There are no valid events to analyze: `stream-app send --dry-run` shows the mapping.")
    if arrival_field:
        records.sort(key=lambda record: record.timestamp)
    else:
        _estimate_arrivals(records)
        # The ingester has already rejected events from the future. An estimated arrival time must not reject more.
        rules = replace(rules, max_future_ms=2**62)
    logs: list[list[LogRecord]] = [[] for _ in range(settings.partitions)]
    for offset, record in enumerate(records):
        record.offset = offset
        for log in logs if record.key is None else [logs[partition_of(record.key, len(logs))]]:
            log.append(record)
    simulations = [simulate_waits([log], rules, LogPartition()) for log in logs]
    refused = [future_skew(dead_letter, began_ms, settings.rules) for dead_letter in future]
    report = advise(simulations, rules, refused, estimated=not arrival_field)
    return report | {"rejected": report["rejected"] + reader.rejected, "limited": limited}


def _event_time_ms(mapped: MappedRecord, zone: tzinfo) -> int:
    members = from_json(mapped.value or b"")
    time_ns = parse_time(members.get("observed_at", members.get("punctuation")), zone)
    return min(max(time_ns, EARLIEST_NS), LATEST_NS) // NS_PER_MS  # A punctuation may name any time.


def _arrival_ms(mapped: MappedRecord, name: str, dates: Dates) -> int:
    source = mapped.item
    record = mapped.record or source.decoded or from_json((source.value or b"").lstrip(b"\xef\xbb\xbf\x1e"))
    finder = Finder(record if isinstance(record, dict) else {})
    if (found := finder.named(name)) is None:
        raise UsageError(
            f"Record {source.offset} has no field `{name}`: set --arrival-field to one of {finder.listing()}."
        )
    try:
        arrival_ns = parse_time(dates.read(found.value))
    except InvalidEvent as fault:
        raise UsageError(f"The arrival of record {source.offset} is wrong: {fault.message}") from None
    if not EARLIEST_NS <= arrival_ns <= LATEST_NS:
        raise UsageError(
            f"The arrival of record {source.offset} is wrong: {shown(found.value)} is outside the years 1678 to 2261."
        )
    return arrival_ns // NS_PER_MS


def _estimate_arrivals(records: list[LogRecord]) -> None:
    """Assume that the nth record arrived at the nth earliest event time. Outliers, from wrong clocks, are clipped."""
    times = np.sort([record.timestamp for record in records])
    low, high = np.quantile(times, (0.05, 0.95), method="nearest")
    plausible = times[(times >= 2 * low - high) & (times <= 2 * high - low)]
    for record, arrival_ms in zip(records, np.clip(times, plausible[0], plausible[-1]).tolist(), strict=True):
        record.timestamp = arrival_ms
