"""The README's promises, checked on what a simulation has published."""

import json
from collections import Counter, defaultdict

from stream_app.core.engine import Engine
from stream_app.core.formats.messages import revision_line
from stream_app.core.state.stored import OUTCOMES, MemoryTable
from tests.runtime.simulation import PARTITIONS, log_partition, records_of
from tests.support.model import final_state, nanoseconds


def check_promises(run):
    histories = defaultdict(list)
    for messages in run.published("state"):
        for message in messages:
            histories[message[0].decode()].append(json.loads(revision_line(*message)))

    for history in histories.values():
        assert [line.pop("revision") for line in history] == list(range(1, len(history) + 1)), "ordered"
        times = [nanoseconds(line["observed_at"]) for line in history]
        assert times == sorted(times), "ordered"

    living = {name: history[-1] for name, history in histories.items() if "op" not in history[-1]}
    assert living == final_state(run.sent, references=run.rules.references), "converges"

    total = Counter()
    for number in range(PARTITIONS):
        records, counts = records_of(run.log(number)), run.checkpoint(number).counts
        clean = Engine(MemoryTable(), run.rules, log_partition(number))
        result = clean.process(records)
        assert result.revisions == run.published("state")[number], "repeats"
        assert result.audit == run.published("audit")[number], "repeats"
        assert result.dead_letters == run.published("dead-letter")[number], "repeats"
        assert counts == clean.checkpoint.counts, "exactly once"
        assert counts.held == 0, "never stuck"
        assert counts.read == len(records) == sum(getattr(counts, name) for name in OUTCOMES), "accounts for everything"
        total.update({name: getattr(counts, name) for name in OUTCOMES})
    assert total["applied"] + total["duplicate"] + total["stale"] == len(run.sent), "exactly once"
    assert (total["rejected"], total["forwarded"]) == (run.garbage, run.misrouted), "exactly once"
