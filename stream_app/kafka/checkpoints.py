"""What each partition has committed, read from the changelog. It needs no running worker."""

from confluent_kafka.admin import AdminClient

from ..core.state.stored import CHECKPOINT_KEY, SETUP_KEY, Checkpoint, Setup, T, read_json
from ..settings import Settings
from .reading import end_offsets, search, start_offsets
from .topics import Topic


def read_checkpoints(settings: Settings, admin: AdminClient, changelog: Topic) -> dict[int, Checkpoint]:
    """The last checkpoint of each partition that has one."""
    return last_values(settings, admin, changelog, CHECKPOINT_KEY, Checkpoint)


def read_setups(settings: Settings, admin: AdminClient, changelog: Topic) -> dict[int, Setup]:
    """Each partition's history of rules. It is written only when it changes, so this may read the whole changelog."""
    return last_values(settings, admin, changelog, SETUP_KEY, Setup)


def last_values(settings: Settings, admin: AdminClient, changelog: Topic, key: bytes, kind: type[T]) -> dict[int, T]:
    """A key's last committed value in each partition."""
    starts, ends = start_offsets(admin, changelog), end_offsets(admin, changelog, stable=True)
    found = search(settings, changelog.name, starts, ends, key)
    return {partition: read_json(messages[-1].value() or b"", kind) for partition, messages in found.items()}


def expected_sources(checkpoint: Checkpoint) -> tuple[str, ...]:
    """The sources that make the low watermark. The unnamed one, "", counts once it is needed or punctuates."""
    rules = checkpoint.rules
    if rules is None:
        return ()
    return rules.sources or (("",) if rules.max_wait_ms is None or "" in checkpoint.punctuations else ())
