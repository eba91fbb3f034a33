"""Fills one partition of a changelog that was lost, from the local store or, failing that, from the whole log."""

import tempfile
from contextlib import closing
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from ...core.engine import Engine
from ...core.formats.codecs import to_json
from ...core.result import Result
from ...core.state.stored import CHECKPOINT_KEY, SETUP_KEY, Checkpoint, MemoryTable, Setup, Table, read_json
from ...kafka.cluster import Cluster
from ...kafka.topic_ids import TopicIds
from ...kafka.topics import sized_to
from ..partition.chunks import chunks, value_size
from ..partition.origin import stored_origin
from ..partition.restore import POSITION_KEY
from ..partition.rows import WholeRows
from ..partition.store import RocksStore, Store
from ..partition.transactions import KafkaTransactions
from .catch_up import catch_up
from .published import is_newer, last_revisions, read_published


def has_state(table: Table) -> bool:
    return all(table.get_many([SETUP_KEY, CHECKPOINT_KEY]))


def refill(cluster: Cluster, transactions: KafkaTransactions, number: int, store: Store) -> str | None:
    """Call it after the fence. Returns what the changelog was filled from, or None if nothing here leads to `state`.

    It works on a copy, so the store is as it was whatever happens.
    """
    topics = transactions.topics
    settings = sized_to(cluster.settings, topics["events"])
    published = read_published(cluster, topics["state"], number)
    sources: list[tuple[str, Table, bool]] = []  # Each with whether to go on under the rules that it has stored.
    if has_state(store):
        sources += [("the local store", store, True), ("the local store", store, False)]
    if not cluster.start_offsets(topics["events"], [number])[number]:
        sources.append(("the log", MemoryTable(), False))
    for name, source, under_its_rules in sources:
        with (
            tempfile.TemporaryDirectory(prefix=".repair-", dir=settings.data_dir) as folder,
            closing(RocksStore(Path(folder))) as table,
        ):
            for rows in chunks((row for row in source.scan(b"") if row[0] != POSITION_KEY), value_size):
                table.write(rows)
            setup = table.get_many([SETUP_KEY])[0]
            rules = read_json(setup, Setup).history[-1][1] if setup and under_its_rules else settings.rules
            if (ahead := catch_up(cluster, topics, number, table, rules, published)) is None:
                continue
            engine = Engine(whole := WholeRows(table), rules, topics["events"].log_partition(number))
            ids, origin = TopicIds.of(topics), stored_origin(table)
            if origin is not None and origin.has_lost(ids.events):
                ids.events = ""
            sent = {message[0] for message in ahead.revisions}
            living = (one for one in last_revisions(whole, engine) if one[1] is not None and one[0] not in sent)
            if not published or engine.busy or any(is_newer(one, published) for one in living):
                ids.state = ""
            _write(transactions, table, ahead, ids)
            return name
    return None


def _write(transactions: KafkaTransactions, table: Table, ahead: Result, ids: TopicIds) -> None:
    """The changelog counts as lost until the last transaction, so a refill that is cut short is done again."""
    checkpoint = CHECKPOINT_KEY, table.get_many([CHECKPOINT_KEY])[0] or to_json(Checkpoint())
    transactions.ids = replace(ids, changelog="")
    # A worker may have committed to the new topic before it noticed, and an earlier refill may have been cut short.
    strays = {key for changes, _ in transactions.read_to_barrier(0) for key, _ in changes}
    deletes = ((key, None) for key in sorted(strays) if table.get_many([key])[0] is None)
    for changes in chunks(chain(deletes, table.scan(b"")), value_size):
        transactions.commit(Result(changes=[*changes, checkpoint]))
    transactions.ids, ahead.changes = ids, [checkpoint]
    transactions.commit(ahead)
