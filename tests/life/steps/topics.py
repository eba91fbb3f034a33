"""Topics that are lost or trimmed, and their repair."""

from stream_app.instance.topic_ids import known_to_have_state
from tests.life.causes import LOSS_OF, Cause
from tests.life.kills import Kill
from tests.life.steps.step import has_worker, step
from tests.support import mistakes


def has_state(life):
    """An instance that has lost its log and its changelog is told from a new one only by its revisions."""
    return life.model.has_published() and Cause.STATE_LOST not in life.damage


def may_lose_log(life):
    """No step destroys the last copy of the state, since nothing could then be expected."""
    if Cause.CHANGELOG_LOST not in life.damage:
        return True
    return not life.are_stores_behind and has_state(life)


def has_group_offsets(life):
    """Without any, as when no event has come yet, only `state` or the changelog shows a past."""
    return bool(known_to_have_state(life.instance.cluster, range(life.instance.config["partitions"])))


def may_lose_changelog(life):
    if Cause.STATE_LOST in life.damage and not has_group_offsets(life):
        return False
    is_log_needed_and_cut = life.are_stores_behind and (life.is_log_cut_since_stop or life.needs_stores)
    return not is_log_needed_and_cut and (Cause.EVENTS_LOST not in life.damage or has_state(life))


def may_lose_state(life):
    """An instance that has lost all three topics is a new one."""
    if Cause.CHANGELOG_LOST not in life.damage:
        return True
    return Cause.EVENTS_LOST not in life.damage and has_group_offsets(life)


def lose(life, random, role):
    """A worker that runs stops cleanly when it notices. No other may start."""
    life.stop_worker()
    life.instance.create_topics()
    mistakes.delete(life.instance, role)
    life.damage.add(LOSS_OF[role])
    if random.random() < 0.7:
        life.instance.create_topics()
        life.note("and made again")
    assert_no_worker_starts(life)


def assert_no_worker_starts(life):
    with life.must_fail(life.damage):
        life.start_worker()


@step(when=may_lose_log, fault=True)
def lose_events(life, random):
    lose(life, random, "events")
    forget_log(life)


@step(when=may_lose_state, fault=True)
def lose_state(life, random):
    lose(life, random, "state")
    life.reader.is_topic_gone = life.is_state_new = True


@step(when=may_lose_changelog, fault=True)
def lose_changelog(life, random):
    lose(life, random, "changelog")


@step(when=may_lose_log, fault=True)
def trim_log(life, random):
    """A worker that runs has read all that goes. One that is stopped loses what it has not read."""
    life.instance.create_topics()
    if has_worker(life):
        positions = {number: checkpoint.position for number, checkpoint in life.instance.checkpoints().items()}
        mistakes.trim_log(life.instance, positions)
    else:
        mistakes.trim_log(life.instance)
    if not life.is_log_read:
        life.damage.add(Cause.POSITION_LOST)
        life.count("unread records were trimmed")
    forget_log(life)


def forget_log(life):
    life.model.lose_log()
    life.is_log_cut_since_stop = True


@step(when=lambda life: life.damage, copies=5, in_every_mix=True)
def repair(life, random):
    life.run("repair")
    # A lost changelog is filled from a store that may be behind, and only a worker brings that level.
    needs_worker = Cause.CHANGELOG_LOST in life.damage
    life.damage = set()
    if needs_worker or random.random() < 0.7:
        life.start_worker()
        life.note("and a worker starts")


@step(when=lambda life: life.damage, fault=True)
def kill_repair(life, random):
    kill = Kill(random, writes_max=5)
    with kill.at_a_commit():
        life.run("repair")
    repair(life, random)
    return life.count_kill(kill, "repair")
