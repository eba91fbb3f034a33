"""What must hold after every step: each way to ask for the features gives the model's, or fails with the cause.

An archiver or a reader that is stopped must fall behind, so its check lets a copy of it catch up.
"""

import json
import shutil
from copy import copy

from tests.life.causes import Cause
from tests.life.model import crossings_by_feature


def assert_equal(life, what, found, expected):
    differing = sorted(name for name in found.keys() | expected.keys() if found.get(name) != expected.get(name))
    lines = [f"{name}:\n  found    {found.get(name)}\n  expected {expected.get(name)}" for name in differing]
    assert not differing, "\n".join([f"{what} differs from the model in {', '.join(differing)}", *lines[:3]])
    life.counts[f"{what} agreed"] += 1


def exported(life, *flags):
    features = map(json.loads, life.run("export", "--format", "jsonl", *flags).splitlines())
    return {feature["id"]: feature for feature in features}


def assert_archive_agrees(life, path):
    found = exported(life, "--as-of", "now", "--archive-path", path)
    expected = life.model.settled_features()
    for feature_id in life.model.ids_that_may_differ_in_the_archive():
        found.pop(feature_id, None)
        expected.pop(feature_id, None)
        life.counts["the archive was excused a feature"] += 1
    assert_equal(life, "the archive", found, expected)


def unreadable_state_causes(life):
    """Readers need the changelog to tell whether `state` is whole. They need nothing of the log."""
    return life.damage & {Cause.STATE_LOST, Cause.CHANGELOG_LOST}


def check_live_state(life):
    with life.may_fail(unreadable_state_causes(life)):
        assert_equal(life, "the live state", exported(life), life.model.features())


def check_archive(life):
    path = life.archive
    if not life.is_archiver_running:
        path = life.archive.with_name("copy-of-archive")
        shutil.rmtree(path, ignore_errors=True)
        if life.archive.exists():
            shutil.copytree(life.archive, path)
    with life.may_fail(life.archiver_causes()):
        life.run("archive", "--no-follow", "--archive-path", path)
        assert_archive_agrees(life, path)


def check_view(life):
    """The view has been running all the while. It keeps what it had until a worker has run on a new `state`."""
    if not unreadable_state_causes(life) and not life.is_state_new:
        assert life.view.wait_until_caught_up(60), "the view does not catch up"
    found = {feature_id: revision.__geo_interface__ for feature_id, revision in life.view.items()}
    assert_equal(life, "the view", found, life.model.features())


def reader_causes(life, reader):
    """A reader that starts over also waits for the workers, which might be building the state anew."""
    is_waiting = reader.is_topic_gone and not life.is_log_read
    return unreadable_state_causes(life) | ({Cause.STATE_NOT_LEVEL} if is_waiting else set())


def check_reader(life):
    reader = life.reader
    if not life.is_reader_running:
        reader = copy(reader)
        reader.last = dict(reader.last)
    start_overs = reader.start_overs
    with life.may_fail(reader_causes(life, reader)):
        reader.resume(life.instance.settings)
        assert_equal(life, "the reader", reader.features(), life.model.features())
    if reader.start_overs > start_overs:
        life.counts["the reader started over"] += 1


def published_crossings(life):
    instance = life.instance
    has_topic = instance.cluster.find_topic(instance.settings.topic("crossings")) is not None
    return life.old_crossings + (instance.records("crossings") if has_topic else [])


def check_crossings(life):
    assert_equal(life, "the crossings", crossings_by_feature(published_crossings(life)), life.model.crossings())


CHECKS = check_live_state, check_archive, check_view, check_reader, check_crossings
