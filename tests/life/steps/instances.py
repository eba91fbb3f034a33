"""Resizes, and instances that are removed."""

from stream_app.kafka.clients import partition_of
from stream_app.kafka.groups import describe_group
from tests.life.causes import Cause
from tests.life.checks import exported, published_crossings
from tests.life.kills import Kill
from tests.life.steps.step import is_undamaged, step
from tests.support.instance import new_name, wait_for


def wait_until_no_worker_is_counted(life):
    """Kafka counts a killed process as a member until its session has timed out."""
    life.stop_worker()
    wait_for(lambda: not describe_group(life.instance.settings, "worker").members)


def carry_to_new_instance(life, random, kill=None):
    """Returns False if the instance needs a repair, and so is refused."""
    config = life.instance.config
    new = {"name": new_name(), "partitions": random.choice([n for n in (1, 2, 3) if n != config["partitions"]])}
    # With one process the work is done in this one, where a kill can reach it.
    command = "resize", "--into", new["name"], "--partitions", new["partitions"], "--processes", 1
    life.note(f"from {config['partitions']} partitions to {new['partitions']}")
    wait_until_no_worker_is_counted(life)
    if life.damage - {Cause.POSITION_LOST}:
        with life.must_fail(life.damage):
            life.run(*command)
        return False
    if kill is not None:
        with kill.at_a_commit():
            life.run(*command)
    life.run(*command)
    if life.model.held_count():
        life.count("held events were carried")
    if life.model.unread:
        life.count("unread records were forwarded")
    with life.must_fail({Cause.RESIZED}):
        life.start_worker()
    life.model.note_possible_gap()
    life.old_crossings = published_crossings(life)
    life.old_names.append(config["name"])
    config |= new
    life.model.resize(new["partitions"], partition_of)
    life.are_stores_behind = life.is_log_cut_since_stop = False
    life.reader.is_before_resize = True
    life.start_view()
    if random.random() < 0.7:
        life.start_worker()
        life.note("and a worker starts")
    return True


@step(when=lambda life: Cause.POSITION_LOST not in life.damage, copies=2, fault=True)
def resize(life, random):
    return carry_to_new_instance(life, random)


@step(when=is_undamaged, fault=True)
def kill_resize(life, random):
    kill = Kill(random, writes_max=12)
    carry_to_new_instance(life, random, kill)
    return life.count_kill(kill, "resize")


@step(when=lambda life: life.old_names)
def ask_ended_instance(life, random):
    with life.must_fail({Cause.RESIZED}):
        exported(life, "--name", random.choice(life.old_names))


@step(when=lambda life: life.old_names and is_undamaged(life), fault=True)
def remove_old_instances(life, random):
    for name in life.old_names:
        life.run("topics", "--delete", "--yes", "--name", name)
    life.old_names = []
    life.reader.is_topic_gone |= life.reader.is_before_resize


@step(when=lambda life: life.archive.exists() and is_undamaged(life) and life.sent, fault=True)
def begin_again(life, random):
    """The instance is deleted and made again under its name. The old archive must not pass for the new one's."""
    wait_until_no_worker_is_counted(life)
    remove_old_instances(life, random)
    life.run("topics", "--delete", "--yes")
    life.begin()
    with life.must_fail({Cause.ANOTHER_ARCHIVE}):
        life.run("archive", "--no-follow")
    life.start_new_archive()
