"""The job in plain Faust, at least once. $JOB lists, as JSON: brokers, input topic, output topic, folder."""

import json
import os

import faust
import orjson
from feature_buffer import new_state, reorder

brokers, source, output, folder = json.loads(os.environ["JOB"])
app = faust.App(
    output,
    broker=f"kafka://{brokers}",
    store="rocksdb://",
    datadir=folder,
    web_enabled=False,
    value_serializer="raw",
    topic_partitions=4,
    table_standby_replicas=0,
    producer_linger=0.05,
    producer_max_batch_size=262144,
    producer_compression_type="lz4",
    broker_max_poll_records=2000,
)
revisions, table = app.topic(output), app.Table("t", key_type=bytes, value_type=bytes)


@app.agent(app.topic(source))
async def order(stream: faust.Stream) -> None:
    async for key, value in stream.items():
        event = orjson.loads(value)
        if "punctuation" in event:
            continue
        stored = table.get(key)
        state = orjson.loads(stored) if stored else new_state()
        for revision in reorder(event, state):
            await revisions.send(key=key, value=orjson.dumps(revision))
        table[key] = orjson.dumps(state)
