"""`Pipeline`: a worker and the reducers in the caller's own process, for tests of settings and of reducers."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from ..archive import require_extra
from ..core.engine import Engine
from ..core.faults import InvalidEvent
from ..core.formats.codecs import from_json
from ..core.formats.messages import revision_line
from ..core.formats.schemas import TICK
from ..core.formats.times import NS_PER_MS, parse_time
from ..core.records import LogRecord, Message
from ..core.result import Result
from ..core.state.stored import MemoryTable
from ..kafka.clients import now_ms
from ..reducers.api import Reducer
from ..settings import Settings
from ..settings.kinds import span_ns
from ..ways_in.event_writer import EventWriter, Time
from ..ways_out.crossings import Crossing
from ..ways_out.revision import Revision

if TYPE_CHECKING:
    from .reduce.in_process import InProcessReducers


class Pipeline(EventWriter):
    """It has the methods of a `Sender`, and each takes effect at once. Its clock moves only by `advance`.

    The records have the bytes that a worker with one partition would publish. A reducer's exception is raised by the
    call that led to it, where `reduce` would skip the entry and go on.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        reducers: Sequence[str | Reducer[Any]] | None = None,
        start: Time | None = None,
        source: str | None = None,
    ) -> None:
        """`reducers` replaces the setting of that name. `start` is the clock's first time, by default the present."""
        super().__init__(settings or Settings.load(), source)
        try:
            text = start.isoformat() if isinstance(start, datetime) else start
            self._now_ms = now_ms() if text is None else parse_time(text, self._settings.rules.zone) // NS_PER_MS
        except InvalidEvent as fault:
            raise ValueError(fault.message) from None
        self._ingester.clock_ms = lambda: self._now_ms  # type: ignore[method-assign]
        self._engine, self._offset = Engine(MemoryTable(), self._settings.rules), 0
        self._reducers: InProcessReducers | None = None
        if chosen := self._settings.reducers if reducers is None else reducers:
            require_extra()
            from .reduce import in_process

            self._reducers = in_process.InProcessReducers(self._settings, chosen)
        names = [logic.name for logic in self._reducers.logics] if self._reducers else []
        self.revisions: list[Revision] = []
        self.crossings: list[Crossing] = []
        self.dead_letters: list[dict[str, Any]] = []
        self.result_revisions: dict[str, list[Revision]] = {name: [] for name in names}
        """By reducer, every record of its topic."""
        self.results: dict[str, dict[str, Revision]] = {name: {} for name in names}
        """By reducer, its living results by id."""

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=self._now_ms)

    def advance(self, duration: timedelta | str) -> None:
        """Let time pass, such as "5s". Held events are released, features expire, and reducers are woken."""
        end_ms = self._now_ms + span_ns(duration) // NS_PER_MS
        while (due_ms := self._engine.due_in_ms()) is not None and self._now_ms + max(1, due_ms) < end_ms:
            self._now_ms += max(1, due_ms)
            self._write(None, TICK)
        self._now_ms = end_ms
        self._write(None, TICK)

    def _write(self, key: bytes | None, value: bytes | None) -> None:
        unread: list[Message] = [(key, value, None)]
        errors: list[Exception] = []
        while unread:
            key, value, headers = unread.pop(0)
            record = LogRecord(self._offset, self._now_ms, key, value, headers or ())
            self._offset += 1
            outputs = list(self._engine.run([record]))
            for output in outputs + (self._reducers.take(record, outputs) if self._reducers else []):
                self._keep(output)
                unread += [message for _, message in output.to_log]
                errors += output.errors
        if errors:
            raise errors[0]

    def _keep(self, output: Result) -> None:
        _append(self.revisions, Revision, output.revisions)
        _append(self.crossings, Crossing, output.crossings)
        self.dead_letters += [from_json(value or b"") for _, value, _ in output.dead_letters]
        for name, messages in output.results.items():
            _append(self.result_revisions[name], Revision, messages)
            for one in self.result_revisions[name][-len(messages) :]:
                if one.deleted:
                    del self.results[name][one.id]
                else:
                    self.results[name][one.id] = one


def _append(kept: list[Any], kind: type[Revision], messages: list[Message]) -> None:
    for key, value, headers in messages:
        kept.append(kind((key or b"").decode(), revision_line(key, value, headers), value is None, 0, len(kept)))
