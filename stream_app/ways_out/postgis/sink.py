"""The sink's loop: follow `state` from the table's position, and outlast the database and Kafka."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain
from typing import Any

import psycopg
from confluent_kafka import KafkaException
from psycopg.conninfo import conninfo_to_dict

from ...core.faults import Reason
from ...errors import StreamAppError, TransientError, UsageError
from ...kafka.clients import describe, is_forbidden
from ...kafka.cluster import Cluster
from ...kafka.resizes import resized_from
from ...kafka.retry import keep_trying
from ...probes import CATCHING_UP, Probes
from ...settings import Settings
from ..dead_letters import DeadLetters
from ..following import AnotherInstance, StatePosition, Step, follow, log
from ..revision import Revision, revision_of
from ..view.current import CurrentFeatures
from ..view.stores import DiskStore
from ..whole_state import why_not_whole
from .columns import PropertyColumns
from .schema import check_name
from .table import FeatureTable, Overtaken, Refusals

_OVERTAKEN_PAUSE_S = 1.0
_BATCH_GIVES_UP_S = 120.0
# A sink that writes more slowly than this is stuck.
_SLOWEST_ROWS_PER_S = 500
# Defaults for the DSN. With them, a server that vanishes with no word is noticed in about half a minute.
_CONNECTION = {"connect_timeout": 10, "keepalives_idle": 15, "keepalives_interval": 5, "keepalives_count": 3}


class Sink:
    def __init__(self, settings: Settings, dsn: str, *, schema: str | None, table: str) -> None:
        for name in (table, *([] if schema is None else [schema])):
            check_name(name)
        try:
            self._address: dict[str, Any] = _CONNECTION | {"application_name": "stream-app"} | conninfo_to_dict(dsn)
        except psycopg.ProgrammingError:  # Its message could repeat the password.
            raise UsageError("The DSN is malformed: write postgresql://USER@HOST:PORT/DATABASE.") from None
        self._address.pop("client_encoding", None)
        self._settings, self._schema, self._table = settings, schema, table
        self._columns = PropertyColumns(settings.postgis_columns)
        self._dead_letters = DeadLetters(settings, "postgis", table=table)
        self._worked_at: float | None = None
        self._take_over = False
        self.read = 0
        self.refused = 0
        self.probes = Probes(
            settings, "sink postgis", [settings.topic("state")], lambda: {"read": self.read, "refused": self.refused}
        )

    def run(self, *, until_caught_up: bool, start_over: bool = False) -> None:
        """A failure at the start is raised. After that, a transient one is retried."""
        self._take_over = start_over
        self._cluster = Cluster(self._settings)

        def work() -> None:
            with psycopg.connect(**self._address, client_encoding="UTF8", autocommit=True) as connection:
                # With this timeout a frozen sink loses its locks, and another can go on.
                timeout = f"{self._settings.session_timeout}ms"
                connection.execute("SELECT set_config('idle_in_transaction_session_timeout', %s, false)", [timeout])
                table = FeatureTable(connection, self._schema, self._table, self._settings.topic("state"))
                table.add_columns(self._columns, lambda rows: self.probes.allow(rows / _SLOWEST_ROWS_PER_S))
                self._keep_current(table, until_caught_up)

        def on_failure(error: Exception) -> None:
            away_s = None if self._worked_at is None else time.monotonic() - self._worked_at
            if away_s is None or not _is_transient(error) or (until_caught_up and away_s > _BATCH_GIVES_UP_S):
                if not isinstance(error, psycopg.Error):
                    raise error
                raise StreamAppError(f"PostgreSQL failed ({_cause(error)}): {_remedy(error)}.") from None
            log.warning("The sink was interrupted (%s): trying again.", _cause(error))
            self.probes.note_failure()

        keep_trying(work, on_failure)

    def _keep_current(self, table: FeatureTable, until_caught_up: bool) -> None:
        log.info("Keeping %s current.", table.name)
        while True:
            position, lost = table.load_position(take_over=self._take_over, was_resized_from=self._was_resized_from)
            self._worked_at = self._worked_at or time.monotonic()
            try:
                steps = follow(self._cluster, position, until_caught_up=until_caught_up, same_instance=True)
                with closing(steps):
                    if position is None and (lost or not table.is_empty()):
                        position = self._reload(table, steps, lost)
                    for step in steps:
                        if step.start_over:
                            position = self._reload(table, chain([step], steps), step.start_over)
                        elif step.position != position:
                            self._write_step(table, step)
                            position = step.position
                        self._worked_at = time.monotonic()
                        self.probes.note(None if step.caught_up else CATCHING_UP)
                return
            except AnotherInstance as error:
                raise StreamAppError(
                    f"{error}, so {table.name} is left as it is: give --start-over to replace its rows all the same."
                ) from None
            except Overtaken:
                log.info("Something else wrote to %s: going on from there.", table.name)
                self.probes.note("Another sink writes the table.")
                time.sleep(_OVERTAKEN_PAUSE_S)

    def _was_resized_from(self, state_id: str) -> bool:
        resize = resized_from(self._cluster)
        if resize is None and (gap := why_not_whole(self._cluster, self._cluster.topic("state"))):
            raise StreamAppError(gap)
        return resize is not None and resize.state_id == state_id

    def _write_step(self, table: FeatureTable, step: Step) -> None:
        # One statement cannot change a row twice, and only each feature's last revision would stay.
        last = {message.key(): message for message in step.messages}.values()
        self._write(table, lambda: map(revision_of, last), step.position, replace=False)
        self.read += len(step.messages)

    def _reload(self, table: FeatureTable, steps: Iterator[Step], lost: str | None) -> StatePosition:
        """Read to the end before writing, so that the table never shows the past.

        After a lost position, rows that `state` lacks are deleted. On a first run they are the user's, and stay.
        """
        if lost:
            log.warning("%s: loading the table again.", lost)
        with closing(CurrentFeatures(DiskStore)) as current:
            read = 0
            for step in steps:
                current.apply(step)
                read += len(step.messages)
                self.probes.note(CATCHING_UP)
                if step.caught_up:
                    break
            self.probes.allow(read / _SLOWEST_ROWS_PER_S)
            self._write(table, current.store.with_deletes, step.position, replace=bool(lost))
        self.read += read
        self._take_over = False
        return step.position

    def _write(
        self, table: FeatureTable, revisions: Callable[[], Iterable[Revision]], position: StatePosition, replace: bool
    ) -> None:
        """`revisions` is called a second time to find those that the table has refused, so none is kept in memory."""
        letters: list[tuple[Revision, str]] = []

        def dead_letter(refusals: Refusals) -> None:
            causes = dict(refusals)
            remedy = "correct the feature, or mend the table and run the sink with --start-over"
            letters.extend(
                (revision, f"The table {table.name} refused this revision ({causes[index][:500]}): {remedy}.")
                for index, revision in enumerate(revisions())
                if index in causes
            )
            self._dead_letters.send(Reason.DATABASE_REFUSED, letters)

        table.write((revision.json for revision in revisions()), position, dead_letter, replace=replace)
        if letters:
            self.refused += len(letters)
            log.warning("%s refused revisions: see `stream-app tail dead-letter`.", table.name)


def _is_transient(error: Exception) -> bool:
    if not isinstance(error, psycopg.Error):
        return isinstance(error, KafkaException | TransientError) and not is_forbidden(error)
    failover = (psycopg.errors.IdleInTransactionSessionTimeout, psycopg.errors.ReadOnlySqlTransaction)
    return isinstance(
        error, (psycopg.OperationalError, psycopg.InterfaceError, psycopg.errors.UndefinedTable, *failover)
    )


def _cause(error: Exception) -> str:
    return describe(error).strip().split("\n")[0]


def _remedy(error: psycopg.Error) -> str:
    if "extension" in str(error):
        return "ask an administrator to install PostGIS and run CREATE EXTENSION postgis"
    if isinstance(error, psycopg.errors.InvalidColumnReference):
        return "make feature_id the table's primary key"
    if isinstance(error, psycopg.errors.InsufficientPrivilege):
        return "grant this login that right"
    return "check the DSN and that the server is up" if error.sqlstate is None else "check the table and the server"
