"""Fills one partition of a changelog that was lost, from the local store or, failing that, from the whole log."""

from contextlib import ExitStack, closing
from functools import partial
from itertools import chain

from msgspec.structs import replace

from ...core.engine import Engine
from ...core.faults import CorruptState
from ...core.formats.codecs import to_json
from ...core.result import Result
from ...core.state.stored import CHECKPOINT_KEY, SETUP_KEY, Checkpoint, MemoryTable, Table
from ...instance.origin import Origin, stored_origin
from ...instance.stored_rows import stored_rules
from ...instance.topic_ids import UNREPAIRED, TopicIds
from ...kafka.cluster import Cluster
from ...kafka.topics import sized_to
from ...runtime.partition.committer import open_when_free, store_path
from ...runtime.partition.restore import POSITION_KEY
from ...runtime.partition.rows import WholeRows
from ...runtime.partition.store import replaced_path
from ...runtime.partition.transactions import KafkaTransactions
from ...settings import Settings
from ..bulk_load import bulk_load, chunks, value_size
from ..log_range import scratch_store
from .catch_up import catch_up
from .published import PublishedRevision, is_newer, last_revisions, read_published


class NoSource(Exception):
    """Neither a local store nor the log can fill the changelog. The message, if any, names an unusable store."""


def may_have_state(settings: Settings, number: int) -> bool:
    """Whether the partition has a local store with a state in it, or one that is too damaged to tell."""
    if not (path := store_path(settings, number)).is_dir():
        return False
    try:
        with closing(open_when_free(path)) as store:
            return _has_state(store)
    except CorruptState:
        return True


def refill(cluster: Cluster, transactions: KafkaTransactions, number: int) -> str:
    """Fill the changelog, and return a name for the source. The work is done on a copy, so the store never changes."""
    path, fault = store_path(cluster.settings, number), ""
    with ExitStack() as opened:
        try:
            # The store is opened first: if a worker still has it, this fails before that worker is locked out.
            store = opened.enter_context(closing(open_when_free(path)))
        except CorruptState as error:
            store, fault = None, str(error)
        transactions.lock_out_previous()
        published = read_published(cluster, transactions.topics["state"], number)
        fill = partial(_fill, cluster, transactions, number, published)
        try:
            if store and _has_state(store) and (fill(store, with_stored_rules=True) or fill(store)):
                return "the local store"
        except CorruptState as error:
            fault = str(error)
    # If `state` is empty too, nothing can show that the log has everything that an unreadable store had.
    has_whole_log = cluster.offset_range(transactions.topics["events"], number)[0] == 0
    if has_whole_log and (published or not fault) and fill(MemoryTable()):
        return "the log"
    if fault:
        raise NoSource(f"The store at {path} cannot be read ({fault}), and is left as it is.")
    if (kept := replaced_path(path)).is_dir():
        raise NoSource(f"An earlier store is kept as {kept}: to try that one, move it to {path}.")
    raise NoSource


def _has_state(table: Table) -> bool:
    return all(table.get_many([SETUP_KEY, CHECKPOINT_KEY]))


def _fill(
    cluster: Cluster,
    transactions: KafkaTransactions,
    number: int,
    published: dict[bytes | None, PublishedRevision],
    source: Table,
    *,
    with_stored_rules: bool = False,
) -> bool:
    """Write the changelog and return True, if processing the log from `source` gives the published revisions."""
    topics = transactions.topics
    settings = sized_to(cluster.settings, topics["events"])
    with scratch_store(settings.data_dir, ".repair-") as table:
        for rows in chunks((row for row in source.scan(b"") if row[0] != POSITION_KEY), value_size):
            table.write(rows)
        rules = (stored_rules(table) if with_stored_rules else None) or settings.rules
        if (ahead := catch_up(cluster, topics, number, table, rules, published)) is None:
            return False
        engine = Engine(whole := WholeRows(table), rules, topics["events"].log_partition(number))
        ids, origin = TopicIds.of(topics), stored_origin(table)
        if origin is None:
            table.write([Origin(topics["events"].name, ids.events).change()])
        elif origin.has_lost(ids.events):
            ids.events = UNREPAIRED
        sent = {message[0] for message in ahead.revisions}
        living = (one for one in last_revisions(whole, engine) if one[1] is not None and one[0] not in sent)
        if not published or engine.busy or any(is_newer(one, published) for one in living):
            ids.state = UNREPAIRED
        _write(transactions, table, ahead, ids)
        return True


def _write(transactions: KafkaTransactions, table: Table, ahead: Result, ids: TopicIds) -> None:
    """The changelog counts as lost until the last transaction, so an interrupted refill is done again."""
    checkpoint = CHECKPOINT_KEY, table.get_many([CHECKPOINT_KEY])[0] or to_json(Checkpoint())
    transactions.ids = replace(ids, changelog=UNREPAIRED)
    # The new topic may have rows already, from a worker that had not yet noticed the loss or from an earlier refill.
    strays = {key for changes, _ in transactions.read_to_barrier(0) for key, _ in changes}
    deletes = ((key, None) for key in sorted(strays) if table.get_many([key])[0] is None)
    bulk_load(transactions.commit, ((change, None) for change in chain(deletes, table.scan(b""))), checkpoint)
    transactions.ids, ahead.changes = ids, [checkpoint]
    transactions.commit(ahead)
