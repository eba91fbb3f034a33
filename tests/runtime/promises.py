"""The README's promises, checked on what a simulation has published."""

import json
from collections import Counter, defaultdict

from stream_app.core.engine import Engine
from stream_app.core.formats.messages import revision_line
from stream_app.core.state.stored import OUTCOMES, MemoryTable
from stream_app.kafka.clients import partition_of
from tests.runtime.simulation import GARBAGE, PARTITIONS, log_partition, records_of
from tests.support.model import final_state, nanoseconds
from tests.support.tracking_model import TrackingPartition


def check_promises(run):
    """Also adds the rare cases that the model met to `run.fired`."""
    histories = by_feature(json.loads(revision_line(*one)) for messages in run.published("state") for one in messages)
    for history in histories.values():
        assert [line.pop("revision") for line in history] == list(range(1, len(history) + 1)), "ordered"
        times = [nanoseconds(line["observed_at"]) for line in history]
        assert times == sorted(times), "ordered"

    models = [model_after_log(run, number) for number in range(PARTITIONS)]
    erased_until = {name: until_ns for model in models for name, until_ns in model.erased_until.items()}
    erased = [one for one in run.sent if nanoseconds(one["observed_at"]) <= erased_until.get(one["feature_id"], 0)]
    expired = {name for model in models for name, last in model.published.items() if last and name not in model.shown}
    counting = [one for one in run.sent if one not in erased and one["feature_id"] not in expired]
    living = {name: history[-1] for name, history in histories.items() if "op" not in history[-1]}
    assert living == final_state(counting, references=run.rules.references), "converges"

    check_crossings(run, models)
    check_erasures(run, erased)
    check_exactly_once(run)
    for model in models:
        run.fired.update(model.reached)


def by_feature(lines):
    found = defaultdict(list)
    for line in lines:
        found[line["id"]].append(line)
    return found


def model_after_log(run, number):
    """The model has no references, so the workers' own control records only move its clock."""
    rules = run.rules
    holding = {"max_held": rules.max_held, "owns": lambda name: partition_of(name.encode(), PARTITIONS) == number}
    model = TrackingPartition(max_wait_ms=rules.max_wait_ms, expire_after_ms=rules.expire_after_ms, holding=holding)
    for record in records_of(run.log(number)):
        is_for_model = record.value != GARBAGE and not record.value.startswith(b'{"control"')
        model.read(record.timestamp, json.loads(record.value) if is_for_model else None)
    return model


def check_crossings(run, models):
    def outlines(crossings):
        return {
            name: [(one["crossing"], one["cause"], one["fence"]["id"], one["observed_at"]) for one in each]
            for name, each in by_feature(crossings).items()
        }

    published = [json.loads(message[1]) for messages in run.published("crossings") for message in messages]
    assert outlines(published) == outlines(one for model in models for one in model.crossings), "crosses once"


def check_erasures(run, erased_events):
    values = b"".join(value for number in range(PARTITIONS) for value in run.store_of(number).written)
    for one in erased_events:
        secret = one["properties"].get("a") or one["properties"]["b"]
        assert secret.encode() not in values, "erases"
    run.fired["an erased event was looked for in the store"] += len(erased_events)


def check_exactly_once(run):
    total = Counter()
    for number in range(PARTITIONS):
        records, counts = records_of(run.log(number)), run.checkpoint(number).counts
        clean = Engine(MemoryTable(), run.rules, log_partition(number))
        result = clean.process(records)
        assert result.revisions == run.published("state")[number], "repeats"
        assert result.crossings == run.published("crossings")[number], "repeats"
        assert result.audit == run.published("audit")[number], "repeats"
        assert result.dead_letters == run.published("dead-letter")[number], "repeats"
        assert counts == clean.checkpoint.counts, "exactly once"
        assert counts.held == 0, "never stuck"
        assert counts.read == len(records) == sum(getattr(counts, name) for name in OUTCOMES), "accounts for everything"
        total.update({name: getattr(counts, name) for name in OUTCOMES})
    assert total["applied"] + total["duplicate"] + total["stale"] == len(run.sent), "exactly once"
    assert (total["rejected"], total["forwarded"]) == (run.garbage, run.misrouted), "exactly once"
