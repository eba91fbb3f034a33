"""The archive in a bucket of a real S3 server."""

import shutil
import uuid

import pytest

from stream_app.errors import StreamAppError, TransientError
from stream_app.operate.history.history import History
from stream_app.ways_out.archive import writer
from stream_app.ways_out.archive.catalog import Damaged
from stream_app.ways_out.archive.storage import Overtaken, open_storage
from tests.history.object_store import ABSENT, BUCKET, LocalS3
from tests.history.support import archived, catalog_of, check_each_event_once
from tests.history.test_erasure import check_erasure
from tests.history.test_files import EVENTS, check_retention, check_two_writers, race
from tests.support.instance import wait_for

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
    monkeypatch.setattr(writer, "FILE_BYTES", 1500)
    return f"s3://{BUCKET}/fleet {uuid.uuid4().hex}/"


@pytest.fixture(params=["folder", "bucket"])
def storage(request, tmp_path):
    return open_storage(str(tmp_path) if request.param == "folder" else request.getfixturevalue("location"))


def test_a_file_changes_only_if_it_is_what_was_read(storage):
    first = storage.replace("a/b", b"one", None)
    second = storage.replace("a/b", b"two", first)
    for content, version in (b"x", None), (b"x", first), (None, first):
        with pytest.raises(Overtaken):
            storage.replace("a/b", content, version)
    with storage.open("a/b") as (file, version):
        assert (file.read(), version, storage.names("a"), storage.names("z")) == (b"two", second, ["a/b"], [])
    storage.replace("a/b", None, second)
    with pytest.raises(Overtaken):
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
    except Overtaken:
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
    with pytest.raises(Damaged, match="is damaged"):
        list(history.timeline())
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(TransientError, match=r"The object store failed on s3://.*Forbidden.*the login"):
        History(location).as_of(1)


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
