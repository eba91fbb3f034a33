"""The sink's loop: follow `state` from the table's stored position, and retry when the database or Kafka is down."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

import psycopg
from confluent_kafka import KafkaException
from psycopg.conninfo import conninfo_to_dict

from ...core.faults import Reason
from ...errors import StreamAppError, TransientError, UsageError
from ...instance.published_ids import published_ids
from ...kafka.clients import describe, is_transient
from ...kafka.cluster import Cluster
from ...probes import CATCHING_UP, Probes
from ...service import retry_start, run_service
from ...settings import Settings
from ..dead_letters import DeadLetters
from ..following import AnotherInstance, StatePosition, Step, can_resume, continues, follow, log
from ..line_filter import EVERY_LINE, LineFilter
from ..revision import Revision, revision_of, stand_in_delete
from ..view.current import CurrentFeatures
from ..view.stores import DiskStore
from .columns import PropertyColumns
from .schema import check_name
from .table import FeatureTable, Rebuild, RefusedRows, Sweep, TableChanged
from .views import ensure_kind_views

_OVERTAKEN_PAUSE_S = 1.0
_BATCH_GIVES_UP_S = 120.0
_ABOVE_ANY_REVISION = 2**63 - 1
# The health probe treats a sink that writes more slowly than this as stuck.
_SLOWEST_ROWS_PER_S = 500
# Defaults for the DSN. With these keepalives, a server that vanishes silently is noticed in about half a minute.
_CONNECTION = {"connect_timeout": 10, "keepalives_idle": 15, "keepalives_interval": 5, "keepalives_count": 3}
# These are retried: an outage, a dropped table that the sink will create again, or a failover to a replica.
_TRANSIENT_ERRORS = (
    psycopg.OperationalError,
    psycopg.InterfaceError,
    psycopg.errors.UndefinedTable,
    psycopg.errors.IdleInTransactionSessionTimeout,
    psycopg.errors.ReadOnlySqlTransaction,
)


class Sink:
    def __init__(
        self,
        settings: Settings,
        dsn: str,
        *,
        schema: str | None,
        table: str,
        role: str = "state",
        when: LineFilter = EVERY_LINE,
    ) -> None:
        self._role, self._when = role, when
        # Stored with the table's position. Other conditions select other rows, so the table must then start over.
        self._followed = settings.topic(role) + (when.text and f" where {when.text}")
        for name in (table, *([] if schema is None else [schema])):
            check_name(name)
        try:
            self._address: dict[str, Any] = _CONNECTION | {"application_name": "stream-app"} | conninfo_to_dict(dsn)
        except psycopg.ProgrammingError:  # The error's message could contain the password.
            raise UsageError("The DSN is malformed: write postgresql://USER@HOST:PORT/DATABASE.") from None
        self._address.pop("client_encoding", None)
        self._settings, self._schema, self._table = settings, schema, table
        server = ":".join(str(self._address[part]) for part in ("host", "port") if part in self._address)
        place = [server, self._address.get("dbname") or self._address.get("service"), schema, table]
        self._service = "postgis:" + "/".join(filter(None, place))
        self._columns = PropertyColumns(settings.postgis_columns)
        self._dead_letters = DeadLetters(settings, "postgis", role=role, table=table)
        self._worked_at: float | None = None
        self._take_over = False
        self.read = 0
        self.refused = 0
        self.probes = Probes(
            settings, "sink postgis", [settings.topic(role)], lambda: {"read": self.read, "refused": self.refused}
        )

    def run(self, *, until_caught_up: bool, start_over: bool = False) -> None:
        """Transient failures are retried, except the database's before the table's position is first loaded."""
        self._take_over = start_over
        self._cluster = retry_start(partial(Cluster, self._settings), waits=not until_caught_up)

        def may_retry(error: Exception) -> bool:
            if not is_transient(error):
                return False
            if self._worked_at is None:
                return isinstance(error, KafkaException) and not until_caught_up
            return not until_caught_up or time.monotonic() - self._worked_at <= _BATCH_GIVES_UP_S

        work = partial(self._connect_and_write, until_caught_up)
        run_service(self._service, work, self.probes, keeps_running=not until_caught_up, may_retry=may_retry)

    def _connect_and_write(self, until_caught_up: bool) -> None:
        try:
            with psycopg.connect(**self._address, client_encoding="UTF8", autocommit=True) as connection:
                # With this timeout a frozen sink loses its locks, so that another sink can take over.
                timeout = f"{self._settings.session_timeout}ms"
                connection.execute("SELECT set_config('idle_in_transaction_session_timeout', %s, false)", [timeout])
                table = FeatureTable(connection, self._schema, self._table, self._followed)
                table.add_columns(self._columns, lambda rows: self.probes.allow(rows / _SLOWEST_ROWS_PER_S))
                ensure_kind_views(connection, table.name)
                self._keep_current(table, until_caught_up)
        except psycopg.Error as error:
            kind = TransientError if isinstance(error, _TRANSIENT_ERRORS) else StreamAppError
            cause = describe(error).strip().split("\n")[0]
            raise kind(f"PostgreSQL failed ({cause}): {_remedy(error)}.") from None

    def _keep_current(self, table: FeatureTable, until_caught_up: bool) -> None:
        log.info("Keeping %s current.", table.name)
        while True:
            position, rebuild = table.load_position(
                take_over=self._take_over, continues=partial(continues, self._cluster, role=self._role)
            )
            self._worked_at = self._worked_at or time.monotonic()
            try:
                steps = follow(
                    self._cluster,
                    position,
                    role=self._role,
                    until_caught_up=until_caught_up,
                    same_instance=True,
                    start_over=rebuild and rebuild.reason,
                )
                with closing(steps):
                    if position is None and (self._take_over or not table.is_empty()):
                        position = self._reload(table, steps, None, None)
                    for step in steps:
                        if step.start_over:
                            log.warning("%s: comparing the table with the features.", step.start_over)
                            position = self._reload(table, steps, position or step.position, rebuild)
                            rebuild = None
                        elif step.position != position:
                            self._write_step(table, step)
                            position = step.position
                        self._worked_at = time.monotonic()
                        self.probes.note(None if step.caught_up else CATCHING_UP, as_of_ms=step.position.as_of_ms)
                return
            except AnotherInstance as error:
                raise StreamAppError(
                    f"{error}, so {table.name} is left as it is: give --start-over to replace its rows all the same."
                ) from None
            except TableChanged:
                log.info("Something else wrote to %s: resuming from the position that it stored.", table.name)
                # Count this as progress, so that a sink that always loses to another one stays healthy.
                self.probes.note()
                self.probes.note("Another sink writes the table.")
                time.sleep(_OVERTAKEN_PAUSE_S)

    def _write_step(self, table: FeatureTable, step: Step) -> None:
        # One upsert statement cannot change a row twice, so only each feature's last revision is written.
        last = {message.key(): message for message in step.messages}.values()
        self._write(table, lambda: map(revision_of, last), step.position, replace=False)
        self.read += len(step.messages)

    def _reload(
        self, table: FeatureTable, steps: Iterator[Step], lost: StatePosition | None, rebuild: Rebuild | None
    ) -> StatePosition:
        """Read `state` to its end before writing anything, so that the table never goes back in time.

        If a position was `lost`, the table may hold deleted features whose tombstones are gone. The changelog lists
        every id that was ever published, which separates those rows from the user's own. On a first run, every row that
        `state` does not name is the user's. The user's rows are kept.
        """
        with closing(CurrentFeatures(DiskStore)) as current:
            read = 0
            for step in steps:
                current.apply(step)
                read += len(step.messages)
                self.probes.note(CATCHING_UP)
                if step.caught_up:
                    break
            sweep = Sweep.ALL if self._take_over else Sweep.NONE
            replace = self._take_over
            if lost is not None and not self._take_over:
                is_only_rebuilt = rebuild is not None and can_resume(self._cluster, lost, self._role)
                # If the table was only rewritten or truncated, its up-to-date rows are left untouched.
                replace = not (is_only_rebuilt and rebuild is not None and rebuild.is_same_table)
                if not self._add_former_features(current.store) and not is_only_rebuilt:
                    sweep = Sweep.REVISED
            self.probes.allow(read / _SLOWEST_ROWS_PER_S)
            self._write(table, partial(current.store.in_id_order, with_deletes=True), step.position, replace, sweep)
        self.read += read
        self._take_over = False
        return step.position

    def _add_former_features(self, store: DiskStore) -> bool:
        """Add a delete for each published feature that no longer exists. False if the changelog cannot list them."""
        can_tell = False
        for ids in published_ids(self._cluster) if self._role == "state" else ():
            can_tell = True
            store.write(stand_in_delete(one, _ABOVE_ANY_REVISION, 0) for one in ids if not store.is_alive(one))
            self.probes.note(CATCHING_UP)
        return can_tell

    def _write(
        self,
        table: FeatureTable,
        revisions: Callable[[], Iterable[Revision]],
        position: StatePosition,
        replace: bool,
        sweep: Sweep = Sweep.NONE,
    ) -> None:
        """`revisions` is called again to find the ones that the table refused, so that none has to stay in memory."""
        letters: list[tuple[Revision, str]] = []

        def dead_letter(refusals: RefusedRows) -> None:
            causes = dict(refusals)
            remedy = "correct the feature, or fix the table and run the sink with --start-over"
            letters.extend(
                (revision, f"The table {table.name} refused this revision ({causes[index][:500]}): {remedy}.")
                for index, revision in enumerate(revisions())
                if index in causes
            )
            self._dead_letters.send(Reason.DATABASE_REFUSED, letters)

        lines = (self._when.passed(revision.json, keeps_a_copy=True) or b"" for revision in revisions())
        table.write(lines, position, dead_letter, replace=replace, sweep=sweep)
        if letters:
            self.refused += len(letters)
            log.warning("%s refused revisions: see `stream-app tail dead-letter`.", table.name)


def _remedy(error: psycopg.Error) -> str:
    if "extension" in str(error):
        return "ask an administrator to install PostGIS and run CREATE EXTENSION postgis"
    if isinstance(error, psycopg.errors.InvalidColumnReference):
        return "make feature_id the table's primary key"
    if isinstance(error, psycopg.errors.InsufficientPrivilege):
        return "grant this login that right"
    return "check the DSN and that the server is up" if error.sqlstate is None else "check the table and the server"
