"""Backups, the loss of every topic, and the restore that follows."""

import re
import shutil
from copy import deepcopy
from typing import NamedTuple

from tests.life.kills import Kill
from tests.life.steps.archives import can_archive
from tests.life.steps.instances import remove_old_instances, wait_until_no_worker_is_counted
from tests.life.steps.step import has_worker, is_undamaged, step


class Saved(NamedTuple):
    model: object
    partitions: int
    sent: int
    has_layer: bool


@step(when=lambda life: is_undamaged(life) and life.model.has_published(), copies=2)
def back_up(life, random):
    life.run("backup", life.backups, "--keep", 2, "--processes", 1)
    life.saved = Saved(deepcopy(life.model), life.instance.config["partitions"], len(life.sent), life.layer is not None)
    life.model.has_whole_archive = life.is_archiver_running


def can_restore(life):
    """The layer of a backup cannot know that a row was erased later, so the next snapshot may send that row again."""
    if life.saved is None or not has_worker(life) or not can_archive(life):
        return False
    return not any(name.startswith("fire-") for name in life.model.erased_since(life.saved.model))


def lose_cluster_and_restore(life, random, kill=None):
    saved, config = life.saved, life.instance.config
    # The archive has no punctuations, and a fix that is sent twice only once. So only then is the result the model's.
    is_exact = life.model.has_whole_archive and not life.holds_events and not life.has_max_speed
    catches_up = is_exact and saved.has_layer == (life.layer is not None) and random.random() < 0.8
    life.run("archive", "--no-follow")
    wait_until_no_worker_is_counted(life)
    remove_old_instances(life, random)
    life.run("topics", "--delete", "--yes")
    if random.random() < 0.5:
        shutil.rmtree(config["data_dir"])
    config["partitions"] = saved.partitions
    command = "restore", life.backups, "--processes", 1, *([] if catches_up else ["--as-of-backup"])
    if kill is not None:
        with kill.at_a_commit():
            life.run(*command)
    report = life.run(*command)
    life.count("restored with the archive's events" if catches_up else "restored as of the backup")
    if "There is no archive" in report:  # The archive began after the backup, with another log.
        life.start_new_archive()
    if not catches_up:
        erased = {} if "There is no archive" in report else life.model.erased_since(saved.model)
        life.model = life.model.gone_back_to(saved.model, erased)
        # The archive has seen the lost resets, and would take them for repeats.
        life.sent[saved.sent :] = [one for one in life.sent[saved.sent :] if one["op"] != "reset"]
    life.model.restore(int(re.search(r"go on from (\d+)", report)[1]), saved.partitions)
    life.old_crossings, life.saved, life.reader.is_topic_gone = [], None, True
    life.start_view()
    life.start_worker()
    life.are_stores_behind = life.needs_stores = True


@step(when=can_restore, copies=2, fault=True)
def lose_cluster(life, random):
    lose_cluster_and_restore(life, random)


@step(when=can_restore, fault=True)
def kill_restore(life, random):
    kill = Kill(random, writes_max=6)  # Even one partition takes more commits.
    lose_cluster_and_restore(life, random, kill)
    return life.count_kill(kill, "restore")
