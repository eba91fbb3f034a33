"""What must hold once the faults are over and the workers and the archiver have stopped."""

from collections import Counter
from contextlib import suppress
from itertools import islice

import orjson
import pyarrow as pa

from stream_app import History
from stream_app.kafka.reading import read
from tests.chaos.load import MARGIN_DEGREES, is_spike, stream
from tests.support.instance import wait_for
from tests.support.model import final_state, with_references
from tests.support.tracking_model import check_alternation


class Truth:
    """What was sent, from the seed again."""

    def __init__(self, plan, count):
        self.sent, self.fences, self.rows, self.spikes = Counter(), {}, set(), set()
        self.features = final_state(self._good_events(islice(stream(plan.seed, plan.features), count)))

    def _good_events(self, records):
        for new, is_misrouted in records:
            if new is None:
                self.sent["garbage"] += 1
            elif "fence" in new:
                self.fences[new["fence"]] = new.get("geometry")
            else:
                self.sent["misrouted"] += is_misrouted
                properties = None if new["op"] == "delete" else orjson.dumps(new["properties"]).decode()
                self.rows.add((new["feature_id"], new["observed_at"], new["op"], properties))
                if is_spike(new):
                    self.spikes.add(new["feature_id"])
                else:
                    self.sent["good"] += 1
                    yield new


def check_all(instance, watcher, archivers, truth):
    """Returns the run's figures."""
    counts, tallies = totals(instance)
    revisions = _count(instance, "state")
    with suppress(TimeoutError):
        wait_for(lambda: watcher.revisions >= revisions, 30)
    assert watcher.disorders == [], f"{len(watcher.disorders)} revisions out of order: {watcher.disorders[0]}"
    caused = counts["applied"] + tallies["expired"] + watcher.referred
    assert watcher.revisions == revisions == caused, "revisions were lost or repeated"

    for start in [], ["--backup", "backups"]:
        verified = instance.cli("verify", *start, status=None, timeout=900)
        assert verified.returncode == 0, verified.stdout + verified.stderr

    living = {name: line for name, line in watcher.applied.items() if "op" not in line}
    # A patch does not bring forgotten properties back.
    for name in watcher.reborn & living.keys() & truth.features.keys():
        if living[name]["properties"].items() < truth.features[name]["properties"].items():
            living[name]["properties"] = truth.features[name]["properties"]
    assert living == truth.features, "the final state is not the model's"
    _check_counts(instance, counts, truth)
    crossings = _check_crossings(instance, tallies, truth, {name for name in living if name not in watcher.expired})
    referrers = _check_references(instance, watcher)
    _check_archive(archivers, truth)
    written = sum(instance.cluster.end_offsets(instance.topic("changelog")).values())
    figures = {"expired": tallies["expired"], "returned": watcher.returns, "too fast": len(truth.spikes)}
    figures |= {"forgotten": tallies["forgotten"], "reborn": len(watcher.reborn)}
    figures |= {"referrers": referrers, "referred": watcher.referred}
    figures |= {"archived": len(truth.rows), "changelog written": written, "left": _count(instance, "changelog")}
    return dict(counts) | crossings | figures


def totals(instance):
    counts, tallies = Counter(), Counter()
    for checkpoint in instance.checkpoints().values():
        counts.update({name: getattr(checkpoint.counts, name) for name in checkpoint.counts.__struct_fields__})
        tallies.update(checkpoint.tallies)
    return counts, tallies


def _check_counts(instance, counts, truth):
    # A worker may have appended a tick just before it stopped.
    positions = {number: checkpoint.position for number, checkpoint in instance.checkpoints().items()}
    assert counts["read"] == _count(instance, "events", positions) == counts.total() - counts["read"]
    assert counts["applied"] + counts["duplicate"] + counts["stale"] == truth.sent["good"]
    assert counts["forwarded"] == truth.sent["misrouted"]
    assert counts["stale"] == _count(instance, "audit")
    letters = instance.messages("dead-letter")
    assert counts["rejected"] == truth.sent["garbage"] + len(truth.spikes) == len(letters)
    too_fast = {one.key().decode() for one in letters if orjson.loads(one.value())["reason"] == "too_fast"}
    assert too_fast == truth.spikes, "the fixes that were too fast are not the spikes"


def _check_crossings(instance, tallies, truth, shown):
    kinds = Counter()

    def crossings():
        for messages in _batches(instance, "crossings"):
            for one in (orjson.loads(message.value()) for message in messages):
                kinds[f"{one['crossing']} {one['cause']}"] += 1
                yield one

    def stays(margin):
        places = [(name, *truth.features[name]["geometry"]["coordinates"]) for name in shown]
        boxes = [(fence_id, one["coordinates"][0]) for fence_id, one in truth.fences.items() if one]
        return {
            (name, fence_id)
            for fence_id, ((west, south), _, (east, north), *_) in boxes
            for name, x, y in places
            if west - margin <= x <= east + margin and south - margin <= y <= north + margin
        }

    assert stays(0) <= check_alternation(crossings()) <= stays(MARGIN_DEGREES), "the open stays are not the true ones"
    assert kinds.total() == sum(count for name, count in tallies.items() if name.startswith("crossing."))
    return dict(sorted(kinds.items()))


def _check_references(instance, watcher):
    """Each living referrer shows its target as that was last published. Returns how many were compared."""
    # Features expire until the workers stop, so a last message about a target may be unread.
    positions = {number: checkpoint.position for number, checkpoint in instance.checkpoints().items()}
    unread = instance.cluster.read_to_end(instance.topic("events"), positions, stable=True)
    pending = {orjson.loads(one.value()).get("target") for one in unread}
    shown = {name: line for name, line in watcher.newest.items() if "op" not in line}
    referrers = [line for line in shown.values() if line["properties"].get("lead_id") not in {None, *pending}]
    for line in referrers:
        assert line == with_references(line, shown, {"lead": "lead_id"}), f"{line['id']} has an outdated reference"
    return len(referrers)


def _check_archive(archivers, truth):
    ids, times, ops, properties = archivers.rows("id", "observed_at", "op", "properties").columns
    rows = list(zip(*(one.to_pylist() for one in (ids, times.cast(pa.int64()), ops, properties)), strict=True))
    assert len(rows) == len(truth.rows), f"the archive has {len(rows):,} rows for {len(truth.rows):,} events"
    assert set(rows) == truth.rows, "the archive's rows are not the events"
    newest = History(archivers.folder).as_of(max(row[1] for row in rows))
    assert {entry.id: orjson.loads(entry.json) for entry in newest} == truth.features, "its last map is not the model's"


def _batches(instance, role, ends=None):
    topic, cluster = instance.topic(role), instance.cluster
    return read(instance.settings, topic.name, cluster.start_offsets(topic), ends or cluster.end_offsets(topic))


def _count(instance, role, ends=None):
    return sum(map(len, _batches(instance, role, ends)))
