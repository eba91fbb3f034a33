"""The archive in a bucket of a real S3 server."""

import shutil
import uuid

import pytest

from stream_app.archive.files.errors import DamagedArchive, WriteConflict
from stream_app.archive.files.storage import open_storage
from stream_app.archive.reading.history import History
from stream_app.archive.writing import days
from stream_app.errors import StreamAppError, TransientError
from stream_app.operate.backup.files import list_backups
from tests.history.object_store import ABSENT, BUCKET, LocalS3, failing_now_and_then
from tests.history.support import archived, catalog_of, check_each_event_once
from tests.history.test_erasure import check_erasure
from tests.history.test_files import EVENTS, check_retention, check_two_writers, race
from tests.support.events import event
from tests.support.instance import wait_for
from tests.ways_out.support import exported

pytestmark = [pytest.mark.long, pytest.mark.skipif(not shutil.which("weed"), reason=ABSENT)]


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    server = LocalS3(tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in server.env.items():
            patch.setenv(name, value)
        try:
            server.start()
            yield server
        finally:
            server.stop()


@pytest.fixture
def location(s3, monkeypatch):
    monkeypatch.setattr(days, "FILE_BYTES", 1500)
    return f"s3://{BUCKET}/fleet {uuid.uuid4().hex}/"


@pytest.fixture(params=["folder", "bucket"])
def storage(request, tmp_path):
    return open_storage(str(tmp_path) if request.param == "folder" else request.getfixturevalue("location"))


def test_backups_go_to_a_bucket_and_come_back(instance, location):
    instance.worker()
    instance.produce(event("a", 1_780_000_000, {"n": 1}))
    instance.settle()
    for _ in range(3):
        said = instance.cli("backup", location, "--keep", 2).stdout
    assert "Removed 1 older backup" in said and len(list_backups(location)[0]) == 2
    name = f"{instance.config['name']}-copy"
    instance.cli("restore", list_backups(location)[0][0], "--name", name)
    assert exported(instance, "--name", name)["a"]["properties"] == {"n": 1}
    assert "There is no bucket absent" in instance.cli("backup", "s3://absent/b", status=1).stderr


def test_a_file_changes_only_if_it_is_what_was_read(storage):
    first = storage.replace("a/b", b"one", None)
    second = storage.replace("a/b", b"two", first)
    for content, version in (b"x", None), (b"x", first), (None, first):
        with pytest.raises(WriteConflict):
            storage.replace("a/b", content, version)
    with storage.open("a/b") as (file, version):
        assert (file.read(), version, storage.names("a"), storage.names("z")) == (b"two", second, ["a/b"], [])
    storage.replace("a/b", None, second)
    with pytest.raises(WriteConflict):
        storage.replace("a/b", b"x", second)
    with pytest.raises(FileNotFoundError), storage.open("a/b"):
        pass


def test_a_read_never_mixes_two_versions(storage):
    version = storage.replace("a", b"1" * 10, None)
    try:
        with storage.open("a") as (file, _):
            start = file.read(5)
            storage.replace("a", b"2" * 10, version)
            assert start + file.read(5) == b"1" * 10
    except WriteConflict:
        assert storage.location.startswith("s3://")


def test_a_second_writer_does_no_harm(location):
    check_two_writers(location)


def test_questions_beside_two_writers(location):
    history = History(location)
    race(location, lambda: [entry.properties["n"] for entry in history.timeline()])


def test_retention(location):
    check_retention(location)


def test_faults_are_told_apart(s3, location, monkeypatch):
    history = archived(location, EVENTS)
    [path, *_] = s3.files.glob(f"{location}day=*/*.parquet")
    s3.files.pipe(path, s3.files.cat(path)[:-9])
    with pytest.raises(DamagedArchive, match="is damaged"):
        list(history.timeline())
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(TransientError, match=r"The object store failed on s3://.*Forbidden.*the login"):
        History(location).as_of(1)


def test_a_500_or_a_503_is_tried_again(s3, location, monkeypatch):
    with failing_now_and_then(s3) as (address, failed):
        monkeypatch.setenv("AWS_ENDPOINT_URL", address)
        assert len(list(archived(location, EVENTS).timeline())) == 60
    assert {("PUT", True), ("HEAD", True), ("GET", True), ("GET", False)} <= set(failed)


def test_a_server_that_ignores_conditions_is_refused(s3, location, monkeypatch):
    archived(location, EVENTS[:1])
    catalog = catalog_of(location)
    catalog.check_conditions()
    call = catalog.storage._files.call_s3
    monkeypatch.setattr(
        catalog.storage._files, "call_s3", lambda *a, IfMatch=None, IfNoneMatch=None, **k: call(*a, **k)
    )
    with pytest.raises(StreamAppError, match="ignores If-Match"):
        catalog.check_conditions()


def test_the_archiver_outlasts_the_object_store(s3, instance, tmp_path):
    location = f"s3://{BUCKET}/outage"
    instance.config |= {"archive_path": location, "archive_every": "200ms"}
    instance.produce(*EVENTS[:30])
    instance.worker()
    archiver = instance.spawn("archive")

    def entries():
        return len(instance.cli("history", "--all", status=None).stdout.splitlines())

    wait_for(lambda: entries() == 30)
    s3.stop()
    try:
        instance.produce(*EVENTS[30:])
        wait_for(lambda: "will try again. The object store failed" in archiver.log.read_text())
        assert "check that it is up" in instance.cli("history", "f1", status=1).stderr
    finally:
        s3.start()
    wait_for(lambda: entries() == 60, 120)
    assert instance.stop(archiver) == 0
    s3.files.get(f"{location}/", str(tmp_path / "copy"), recursive=True)
    check_each_event_once(tmp_path / "copy", EVENTS)


def test_an_erasure_reaches_a_bucket(location):
    check_erasure(location)
