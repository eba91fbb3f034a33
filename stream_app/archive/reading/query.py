"""Selects the rows that the core must fold to answer a query.

A feature's *anchor* at some time is its newest event up to then that replaces everything older. The state at that time
depends only on the anchor and on later events. A first pass over a few small columns finds the anchors. A second pass
reads the rows from the anchors on, for one range of ids after another, so that an answer's first page is cheap.

A feature's resets divide its timeline into *lives*. A life begins at its reset's time, and counts only the rows that
arrived after that reset. If such a row is dated before the reset, it counts from the reset's time.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa

from ...core.formats.times import EARLIEST_NS, LATEST_NS
from ...core.rules import MIB, Rules
from ...core.settle import TimedEvent
from ..files.arrivals import ARRIVAL, by_feature, in_force, stored_resets
from ..files.catalog import Catalog
from ..files.ids import EVERY_ID, IdFilter
from ..files.parquet import StoredFile
from ..files.rows import CONTENT
from .folding import needing_earlier_fixes
from .scanner import Scanner

# The first range of ids covers about `_FIRST_RANGE_BYTES` of the needed files, and at least `_FIRST_RANGE_IDS` ids.
# Each later range ends `_RANGE_GROWTH` times as far on.
_FIRST_RANGE_BYTES, _FIRST_RANGE_IDS, _RANGE_GROWTH = 8 * MIB, 16, 16
# `max_speed` may reject the newest replacing event, so with it the anchor is this many such events back. If that proves
# too few, all of the feature's earlier rows are read.
_DEPTH_FOR_SPEED = 6

_TABLES = """
    CREATE TABLE lives (id TEXT, begins BIGINT, ends BIGINT, reset_ms BIGINT, reset_rank BIGINT, reset_place BIGINT);
    CREATE TABLE seen (id TEXT, file INT, last BIGINT, top BIGINT, anchor BIGINT);
    CREATE TABLE anchors (id TEXT, last BIGINT, anchor BIGINT);
    CREATE TABLE features (id TEXT);
    CREATE TABLE later (id TEXT, file INT, time BIGINT);
"""
_ARRIVED, _RESET_ARRIVED = f"({', '.join(ARRIVAL)})", "(reset_ms, reset_rank, reset_place)"
# Whether a row counts in the life that it is joined to, if any. The only reset that counts is the life's own.
_COUNTS = f"""CASE
    WHEN begins IS NULL THEN op != 'reset'
    WHEN op = 'reset' THEN time = begins AND {_ARRIVED} = {_RESET_ARRIVED}
    ELSE (ends IS NULL OR time < ends) AND {_ARRIVED} >= {_RESET_ARRIVED} END"""


class Query:
    """The selected rows of one query, in a temporary database. The caller must close it."""

    def __init__(
        self, catalog: Catalog, files: Sequence[StoredFile], ids: IdFilter = EVERY_ID, known_ms: int | None = None
    ) -> None:
        """The query reads only `files`, and in them only the rows of `ids` that were appended by `known_ms`."""
        self.rules = catalog.rules() or Rules()
        self._catalog, self._ids, self._known_ms = catalog, ids, known_ms
        self._by_version = self.rules.order_by == "version"
        self._sort_key = "coalesce(version, 0)" if self._by_version else "time"
        self._depth = 1 if self.rules.max_speed is None or self._by_version else _DEPTH_FOR_SPEED
        self._reset_times: dict[str, list[int]] = {}
        self._scanner = Scanner(catalog, files, known_ms)
        self._sql = self._scanner.sql.execute(_TABLES)
        self._scanner.create_events_table("chosen")

    def close(self) -> None:
        self._scanner.close()

    def keep_active_between(self, first_ns: int, last_ns: int) -> None:
        """Restrict the query to the features with a row in this range, so that no file is read for the others."""
        files = self._scanner.between(first_ns, last_ns)
        found = self._scanner.scan("SELECT DISTINCT id FROM step", files, self._ids, span=(first_ns, last_ns))
        self._ids = IdFilter({feature_id for (feature_id,) in found})

    def note_resets(self, files: Sequence[StoredFile], until_ns: int = LATEST_NS) -> None:
        """Load the lives that begin with these files' resets up to `until_ns`. Call this before the methods below."""
        resets = stored_resets(
            self._catalog, [one for one in files if one.listed.first_us <= until_ns // 1000], self._ids
        )
        known_ms = math.inf if self._known_ms is None else self._known_ms
        known = ((name, one) for name, one in resets if one.time_ns <= until_ns and one.arrival[0] <= known_ms)
        lives = []
        for feature_id, found in by_feature(known).items():
            counting = in_force(found)
            times = self._reset_times[feature_id] = [reset.time_ns for reset in counting]
            begins = zip([EARLIEST_NS, *times], [(-1, 0, 0), *(reset.arrival for reset in counting)], strict=True)
            for (begins_ns, arrival), ends_ns in zip(begins, [*times, None], strict=True):
                lives.append((feature_id, begins_ns, ends_ns, *arrival))
        if lives:
            self._scanner.load("lives", pa.table({str(n): column for n, column in enumerate(zip(*lives, strict=True))}))

    def ranges(self, since_ns: int, until_ns: int) -> Iterator[tuple[IdFilter, str | None]]:
        """Select the rows for the states from `since_ns` to `until_ns`, for one range of ids after another.

        Yields each range with its last id, which is None for the final range. `events` then returns that range's rows.
        """
        files = self._scanner.between(since_ns, until_ns) if since_ns < until_ns or since_ns == EARLIEST_NS else []
        if since_ns > EARLIEST_NS:
            self._find_anchors(since_ns)
        after = ""
        for last in self._range_ends(files):
            ids = self._ids.narrowed(after, last)
            self._choose(ids, sorted({*files, *self._anchor_files(after, last)}), since_ns, until_ns)
            yield ids, last
            after = last or ""

    def choose_next(self, ids: IdFilter, after_ns: int) -> set[str]:
        """Also select each feature's rows at its first time after `after_ns`. Returns the features that have any."""
        scanner, span = self._scanner, (after_ns + 1, LATEST_NS)
        self._sql.execute("DELETE FROM later")
        files = sorted(scanner.between(*span), key=lambda index: scanner.files[index].listed.first_us)
        found = "later GROUP BY id HAVING min(time) < {}"
        for stage in self._stages(files, ids, found, lambda file: file.listed.first_us * 1000):
            scanner.scan("INSERT INTO later SELECT id, file, min(time) FROM step GROUP BY ALL", stage, ids, span=span)
        is_next = "(id, time) IN (SELECT (id, min(time)) FROM later GROUP BY id)"
        self._gather(scanner.values(f"SELECT DISTINCT file FROM later WHERE {is_next}"), ids, span, is_next)
        return set(scanner.values("SELECT DISTINCT id FROM later"))

    def events(self, since_ns: int, condition: str = "true") -> Iterator[TimedEvent]:
        """The selected events that count at `since_ns` or later, sorted by id, life, time and arrival."""
        rows, counts_from, order = "chosen", "time", f"id, time, {', '.join(ARRIVAL)}"
        if self._reset_times:
            rows, condition = "chosen LEFT JOIN lives USING (id)", f"{condition} AND {_COUNTS}"
            condition += f" AND (ends IS NULL OR ends > {since_ns})"
            counts_from, order = "greatest(time, begins)", f"id, begins, op != 'reset', {order}"
        rest = f"FROM {rows} WHERE {condition} ORDER BY {order}"
        return self._scanner.events(counts_from, rest, by_version=self._by_version)

    def first_times_needed(self, at_ns: int) -> dict[str, int]:
        """By id: the time of the oldest row, other than a reset, that the states from `at_ns` on depend on.

        A feature that is reset after `at_ns` is omitted, since any of its rows may count after that reset.
        """
        firsts: dict[str, int] = {}
        for _ in self.ranges(at_ns, at_ns):
            firsts |= self._sql.sql("SELECT id, min(time) FROM chosen WHERE op != 'reset' GROUP BY id").fetchall()
        firsts = dict.fromkeys(self._reset_times, at_ns + 1) | firsts
        return {name: time_ns for name, time_ns in firsts.items() if self._reset_times.get(name, [at_ns])[-1] <= at_ns}

    def _range_ends(self, later_files: list[int]) -> list[str | None]:
        scanner = self._scanner
        size = sum(scanner.files[index].listed.size for index in {*later_files, *self._anchor_files("", None)})
        if size <= _FIRST_RANGE_BYTES or len(self._ids.listed or "any") == 1:
            return [None]
        scanner.scan_ids("INSERT INTO features SELECT DISTINCT id FROM step", later_files, self._ids)
        self._sql.execute("CREATE TABLE ordered AS FROM features UNION SELECT id FROM anchors")
        [total] = scanner.values("SELECT count(*) FROM ordered")
        count, ends = max(total * _FIRST_RANGE_BYTES // size, _FIRST_RANGE_IDS), []
        while 2 * count <= total:
            ends += scanner.values(f"SELECT id FROM ordered ORDER BY id LIMIT 1 OFFSET {count - 1}")
            count *= _RANGE_GROWTH
        return [*ends, None]

    def _choose(self, ids: IdFilter, files: list[int], since_ns: int, until_ns: int) -> None:
        scanner, earlier = self._scanner, (EARLIEST_NS, since_ns)
        self._sql.execute("DELETE FROM chosen")
        is_needed = f"time > {since_ns} OR time = last OR anchor IS NULL OR {self._sort_key} >= anchor"
        self._gather(files, ids, (EARLIEST_NS, until_ns), is_needed)
        reset_times = {name: times for name, times in self._reset_times.items() if ids.may_have_any(name, name)}
        if reset := [name for name, times in reset_times.items() if times[0] <= since_ns]:
            with_resets = [n for n in scanner.between(*earlier) if scanner.files[n].listed.may_have_resets()]
            self._gather(with_resets, IdFilter(reset), earlier, "op = 'reset'")
        # All of a feature's earlier rows are read if one of its lives begins in the range, or if `max_speed` needs more
        # fixes. A row may so be selected twice, and is then folded as a duplicate.
        whole = {name for name, times in reset_times.items() if any(since_ns < one <= until_ns for one in times)}
        if self._depth > 1 and since_ns > EARLIEST_NS:
            anchored = f"time <= {since_ns} AND id IN (SELECT id FROM anchors WHERE anchor IS NOT NULL)"
            whole |= needing_earlier_fixes(self.events(since_ns, anchored), self.rules)
        if whole:
            self._gather(scanner.between(*earlier), IdFilter(whole), earlier, "true")

    def _gather(self, files: list[int], ids: IdFilter, span: tuple[int, int], condition: str) -> None:
        insert = f"""
            INSERT INTO chosen SELECT id, time, {", ".join(CONTENT)}, aside_at, aside_bytes, {", ".join(ARRIVAL)}
            FROM step LEFT JOIN anchors USING (id) WHERE {condition}"""
        self._scanner.scan(insert, files, ids, [*CONTENT, *ARRIVAL], span)

    def _find_anchors(self, at_ns: int) -> None:
        scanner, sort_key, depth = self._scanner, self._sort_key, self._depth
        anchors, anchor = f"max({sort_key}) FILTER (replaces)", "max(anchor)"
        if depth > 1:  # DISTINCT, since a row may be in both a recent file and a day file.
            anchors = f"unnest(coalesce(max(DISTINCT {sort_key}, {depth}) FILTER (replaces), [NULL]))"
            anchor = f"max(DISTINCT anchor, {depth})[{depth}]"
        elif self._by_version and self.rules.max_speed is not None:
            anchor = "NULL"  # A fix of any version may cause a later one to be rejected.
        rows, columns = "step", ["replaces", "version"] if self._by_version else ["replaces"]
        if self._reset_times:
            life = f"(FROM lives WHERE begins <= {at_ns} AND (ends IS NULL OR {at_ns} < ends))"
            rows, columns = (
                f"step LEFT JOIN {life} USING (id) WHERE op != 'reset' AND {_COUNTS}",
                [*columns, "op", *ARRIVAL],
            )
        insert = (
            f"INSERT INTO seen SELECT id, file, max(time), max({sort_key}), {anchors} FROM {rows} GROUP BY id, file"
        )
        earlier = sorted(scanner.between(EARLIEST_NS, at_ns), key=lambda index: -scanner.files[index].listed.last_us)
        found = f"seen GROUP BY id HAVING {anchor} > {{}}"
        stages = self._stages(earlier, self._ids, found, lambda file: file.listed.last_us * 1000 + 999)
        for files in [earlier] if self._by_version else stages:  # The highest version may be in any day's file.
            scanner.scan(insert, files, self._ids, columns, (EARLIEST_NS, at_ns))
        self._sql.execute(f"INSERT INTO anchors SELECT id, max(last), {anchor} FROM seen GROUP BY id")

    def _anchor_files(self, after: str, last: str | None) -> list[int]:
        """The files that have rows from an anchor on, of the ids after `after` up to and including `last`."""
        select = """
            SELECT DISTINCT file FROM seen JOIN anchors USING (id)
            WHERE id > $1 AND id <= coalesce($2, id)
                AND (anchors.anchor IS NULL OR top >= anchors.anchor OR seen.last = anchors.last)"""
        return self._scanner.values(select, after, last)

    def _stages(
        self, files: list[int], ids: IdFilter, found: str, nearest_ns: Callable[[StoredFile], int]
    ) -> Iterator[list[int]]:
        """Yields the files in stages that double in size, from one file per partition, until the rest can add nothing.

        Between stages, the caller adds to the table that the SQL in `found` selects from. `found` selects the features
        that are finished, given `nearest_ns`, the nearest time that a row of the next file can have. A file that has
        only finished features is skipped.
        """
        scanner = self._scanner
        count, done = max((scanner.files[index].progress.partitions for index in files), default=0) or 1, 0
        while files:
            stage, files, count = files[:count], files[count:], 2 * count
            if done and ids.listed is None:
                rows = scanner.scan_ids("SELECT DISTINCT file FROM step ANTI JOIN done USING (id)", stage, ids)
                stage = [index for (index,) in rows]
            yield stage
            if files:
                select = f"SELECT id FROM {found.format(nearest_ns(scanner.files[files[0]]))}"
                self._sql.execute(f"CREATE OR REPLACE TABLE done AS {select}")
                [done] = scanner.values("SELECT count(*) FROM done")
                if ids.listed is not None and done == len(ids.listed):
                    return
