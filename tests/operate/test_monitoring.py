import json
import logging
import re
import subprocess
from pathlib import Path

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from stream_app.archive.writing.metrics import METRICS as ARCHIVE_METRICS
from stream_app.core.state.stored import Checkpoint
from stream_app.logs import FewRepeats, TextLines
from stream_app.probes import Probes
from stream_app.runtime.worker.metrics import METRICS, PREFIX, WorkerMetrics
from stream_app.runtime.worker.stats import PartitionStats, WorkerStats, why_not_ready, why_unhealthy
from stream_app.settings import Settings
from tests.operate.support import LONG_SESSION, START, address_of, at, fetch, punctuation
from tests.support.events import box, event
from tests.support.instance import wait_for

ROOT = Path(__file__).parents[2]
BOW_TIE = {"type": "Polygon", "coordinates": [[[0, 0], [2, 2], [2, 0], [0, 2], [0, 0]]]}


def total(text, metric, **labels):
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return sum(one.value for one in samples if one.name == PREFIX + metric and labels.items() <= one.labels.items())


def test_a_worker_serves_its_metrics_and_health_and_logs_json(instance):
    instance.config["session_timeout"] = LONG_SESSION
    worker = instance.worker("--log-format", "json", "--sources", "north", "--max-wait", "never")
    merged = event("zone", START + 1, {}, box(1, 0, 3, 2), resolution_hint="merge")
    instance.produce(at("a", 2), event("zone", START, {}, BOW_TIE), merged, punctuation(5, "north"))
    instance.produce(at("a", 1), at("a", 9), b"not JSON")
    instance.settle(held=1)
    url = address_of(worker)
    # A task notes a commit's counts first, and its waits after them.
    wait_for(lambda: total(fetch(f"{url}/metrics")[1], "records_total") == 7)
    wait_for(lambda: total(fetch(f"{url}/metrics")[1], "held_seconds_count") >= 3)
    text = fetch(f"{url}/metrics")[1]
    assert total(text, "records_total") == 7
    assert [total(text, "records_total", outcome=name) for name in ("applied", "stale", "control")] == [3, 1, 2]
    assert total(text, "rejected_total", reason="bad_json") == total(text, "conflicts_total", kind="merge") == 1
    assert total(text, "resolutions_total") == total(text, "geometry_repairs_total") == total(text, "held_events") == 1
    assert total(text, "held_seconds_count") == 3 and total(text, "commit_seconds_count") >= 2
    assert total(text, "watermark_age_seconds", source="north") > 0 and total(text, "restore_ratio") == 2
    rows = {one.key(): one.value() for one in instance.messages("changelog") if one.key().startswith(b"f")}
    assert [total(text, "features", kind=kind) for kind in ("living", "dead")] == [2, 0]
    assert total(text, "stored_bytes") == sum(len(key) + len(value) for key, value in rows.items())
    assert fetch(f"{url}/healthz") == fetch(f"{url}/readyz") == (200, "ok\n")
    assert fetch(f"{url}/table/")[0] == 404
    lines = [json.loads(line) for line in worker.log.read_text().splitlines()]
    assert {line["name"] for line in lines} == {instance.settings.name}


@pytest.mark.parametrize(
    ("partition", "worker", "unhealthy", "unready"),
    [
        ({}, {}, None, None),
        ({"progressed_at": 69}, {}, "No progress on partition 0 for 31 s.", "No progress on partition 0 for 31 s."),
        ({}, {"in_touch_at": 50}, "No answer from Kafka for 50 s.", "No answer from Kafka for 50 s."),
        ({}, {"has_failed": True}, *["Stopping after an error: its log has the cause and the remedy."] * 2),
        ({}, {"assigned": False}, None, "Waiting for its share of the partitions."),
        (
            {"checkpoint": None, "restored": 2, "to_restore": 8},
            {},
            None,
            "Restoring partition 0: 2 of 8 changelog offsets.",
        ),
    ],
)
def test_health_goes_by_progress(partition, worker, unhealthy, unready):
    owned = {0: PartitionStats(**{"checkpoint": Checkpoint(), "progressed_at": 99} | partition)}
    stats = WorkerStats(Settings.load(), owned, **{"assigned": True, "in_touch_at": 99} | worker)
    assert (why_unhealthy(stats, 100), why_not_ready(stats, 100)) == (unhealthy, unready)


def test_promtool_accepts_the_metrics_and_each_alert_fires_on_its_cause(promtool):
    settings = Settings.load(sources="north")
    metrics = generate_latest(
        WorkerMetrics(WorkerStats(settings, {0: PartitionStats(Checkpoint(rules=settings.rules))}))
    )
    subprocess.run([promtool, "check", "metrics"], input=metrics, check=True)
    subprocess.run([promtool, "check", "rules", ROOT / "config/alerts.yml"], check=True)
    subprocess.run([promtool, "test", "rules", Path(__file__).with_name("alerts_test.yml")], check=True)


def test_the_docs_list_every_metric_and_alert_and_the_alerts_use_no_other_metric():
    alerts, docs = (ROOT / "config/alerts.yml").read_text(), (ROOT / "docs/monitoring.md").read_text()
    served = {name + "_total" * (kind == "counter") for name, (kind, _) in METRICS.items()}
    commands = Probes(Settings.load(), "poll", [], lambda: {"taken": 1}).collect()
    served |= {sample.name.removeprefix(PREFIX) for family in commands for sample in family.samples}
    assert set(re.findall(rf"{PREFIX}(\w+)", alerts)) <= served | {f"archive_{name}" for name in ARCHIVE_METRICS}
    assert [name for name in [*served, *re.findall(r"alert: (\w+)", alerts)] if f"`{name}`" not in docs] == []


def test_a_flood_is_cut_and_counted_and_text_cannot_forge_a_line():
    limit = FewRepeats()
    records = [logging.makeLogRecord({"name": "stream_app", "msg": "a\nb", "created": s}) for s in [0] * 8 + [60]]
    assert [limit.filter(record) for record in records] == [True] * 5 + [False] * 3 + [True]
    records[-1].levelname = "INFO"
    assert TextLines().format(records[-1]) == r"1970-01-01T00:01:00.000Z INFO    a\nb (3 more like this were left out)"
