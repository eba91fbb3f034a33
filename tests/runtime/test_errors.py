"""An error caused by one record is logged. Any other error stops the partition, and names the offset."""

import os
from contextlib import closing
from types import SimpleNamespace

import pytest

from stream_app.core.faults import CorruptState, as_fault
from stream_app.runtime.partition.store import RocksStore
from tests.operate.support import address_of, fetch, findings, status
from tests.operate.test_monitoring import total
from tests.support.events import event
from tests.support.instance import wait_for

T = 1_780_000_000
# Python runs this at the start of each process, also in the children of `replay` and `verify`.
FAULT = """
import sys
if "multiprocessing" in " ".join(sys.orig_argv) or "stream_app" in sys.orig_argv:
    from stream_app.core import conflicts
    supersedes = conflicts.supersedes

    def failing(event, feature):
        if event.feature_id == "bug":
            raise IndexError("planted")
        if event.feature_id == "disk":
            raise OSError(5, "Input/output error")
        return supersedes(event, feature)

    conflicts.supersedes = failing
"""


@pytest.mark.parametrize(
    ("raised", "kind"),
    [
        (Exception("IO error: No space left on device"), OSError),
        (Exception("IO error: Too many open files"), OSError),
        (Exception("Corruption: block checksum mismatch"), CorruptState),
        (Exception("anything else"), CorruptState),
        (MemoryError(), MemoryError),
    ],
)
@pytest.mark.parametrize("call", [lambda store: store.get_many([b"a"]), lambda store: list(store.scan(b""))])
def test_no_error_of_rocksdb_is_taken_for_a_records_own(tmp_path, monkeypatch, raised, kind, call):
    def fail(*_):
        raise raised

    with closing(RocksStore(tmp_path)) as store, monkeypatch.context() as patch:
        patch.setattr(store, "_db", SimpleNamespace(get=fail, iter=fail))
        with pytest.raises(kind) as caught:
            call(store)
    with pytest.raises(kind):
        as_fault(caught.value)


@pytest.mark.long
def test_the_worker_replay_and_verify_log_a_traceback_and_name_the_offset(instance, monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FAULT)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":" if "PYTHONPATH" in os.environ else None)
    monkeypatch.setenv("STREAMAPP_NO_EXTENSIONS", "1")
    instance.config["partitions"] = 1
    worker, name = instance.worker(), instance.config["name"]
    instance.produce(event("a", T), event("bug", T), event("b", T))
    assert instance.settle()["applied"] == 2
    assert "internal_error" in findings(status(instance))
    wait_for(lambda: total(fetch(f"{address_of(worker)}/metrics")[1], "internal_errors_total") == 1)
    logs = worker.log.read_text(), instance.cli("verify").stderr, instance.cli("replay", "--into", f"{name}-a").stderr
    assert all("Traceback" in text and "IndexError: planted" in text for text in logs)

    instance.produce(event("disk", T))
    assert worker.wait(45) == 1
    assert worker.log.read_text().endswith(f"It stopped partition 0 of {name} at offset 3.\n")
    assert f"partition 0 of {name} at offset 3" in instance.cli("verify", status=1).stderr
    assert f"of {name}-b at offset 3" in instance.cli("replay", "--into", f"{name}-b", status=1).stderr
