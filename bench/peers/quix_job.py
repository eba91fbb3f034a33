"""The job in Quix Streams, exactly once. Arguments: brokers, input topic, output topic, folder."""

import sys
from typing import Any

from feature_buffer import new_state, reorder
from quixstreams import Application, State

brokers, source, output, folder = sys.argv[1:]
app = Application(
    broker_address=brokers,
    consumer_group=output,
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    commit_interval=1.0,
    state_dir=folder,
    loglevel="ERROR",
    producer_extra_config={"compression.type": "lz4", "partitioner": "murmur2"},
)


def step(event: dict[str, Any], store: State) -> list[dict[str, Any]]:
    if "punctuation" in event:
        return []
    state = store.get("s") or new_state()
    due = reorder(event, state)
    store.set("s", state)
    return due


app.dataframe(app.topic(source)).apply(step, stateful=True, expand=True).to_topic(app.topic(output))
app.run()
