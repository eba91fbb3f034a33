"""The archiver's stops and kills, and what happens to its files."""

import json
from concurrent.futures import ThreadPoolExecutor

from stream_app.archive.writing.archiver import Archiver
from tests.life.causes import Cause
from tests.life.checks import assert_archive_agrees, exported
from tests.life.kills import Kill
from tests.life.steps.events import new_events, send_all
from tests.life.steps.step import has_worker, is_undamaged, step
from tests.support.instance import new_name, wait_for


def progress_files(life):
    """In an order that is the same in each run of a seed, which their names are not."""

    def place(file):
        progress = json.loads(file.read_text())
        return progress["began_ms"], progress["partition"]

    return sorted(life.archive.glob("_stream-app/progress/*.json"), key=place)


def data_files(life, progress_file):
    return sorted(life.archive.glob(f"day=*/{progress_file.stem}-*.parquet"))


def can_archive(life):
    return not life.archiver_causes()


def catch_up(life):
    life.run("archive", "--no-follow")


@step(when=lambda life: not life.is_archiver_running, copies=3, in_every_mix=True)
def start_archiver(life, random):
    life.is_archiver_running = True


@step(when=lambda life: life.is_archiver_running, copies=2)
def stop_archiver(life, random):
    life.is_archiver_running = False


@step(when=lambda life: life.archive.exists() and is_undamaged(life), fault=True)
def lose_archive(life, random):
    life.start_new_archive()


@step(when=lambda life: has_worker(life) and can_archive(life), fault=True)
def kill_archiver(life, random):
    send_all(life, new_events(life, random))
    life.let_worker_catch_up()
    kill = Kill(random, writes_max=6)
    with kill.at_a_file_of_the_archive():
        catch_up(life)
    return life.count_kill(kill, "archiver")


@step(when=lambda life: has_worker(life) and can_archive(life), fault=True)
def kill_following_archiver(life, random):
    """One that follows keeps its newest events apart, and moves them to their days when it stops."""
    send_all(life, new_events(life, random))
    life.let_worker_catch_up()
    archiver, kill = Archiver(life.instance.settings), Kill(random, writes_max=20)

    def follow():
        with kill.at_a_file_of_the_archive():
            archiver.follow()

    with ThreadPoolExecutor(1) as pool:
        following = pool.submit(follow)
        try:
            wait_for(lambda: following.done() or archiver.progress, what="the archiver's first round")
        finally:
            kill.fire_at_next_write()
            archiver.stop.set()
        following.result()
    return life.count_kill(kill, "following archiver")


def remove(life, file):
    """Until the archiver has run again, a question must fail, or else be answered rightly."""
    file.unlink()
    with life.may_fail({Cause.PROGRESS_REMOVED}):
        assert_archive_agrees(life, life.archive)
    catch_up(life)


def choose_progress_file(life, random):
    catch_up(life)
    files = progress_files(life)
    file = random.choice(files)
    life.note(f"file {files.index(file) + 1} of {len(files)}")
    return file


@step(when=can_archive, fault=True)
def remove_progress(life, random):
    remove(life, choose_progress_file(life, random))


@step(when=can_archive, fault=True)
def damage_progress(life, random):
    """If an error then names the file, it is removed, as that error advises."""
    file = choose_progress_file(life, random)
    content = file.read_bytes()
    file.write_bytes(content[: random.randrange(len(content))])
    with life.may_fail({Cause.PROGRESS_DAMAGED}):
        assert_archive_agrees(life, life.archive)
        catch_up(life)
        return
    remove(life, file)


@step(when=lambda life: can_archive(life) and life.model.features(), fault=True)
def damage_data_file(life, random):
    """It is then removed with its partition's progress file, as the error advises."""
    catch_up(life)
    owners = [(file, progress) for progress in progress_files(life) for file in data_files(life, progress)]
    file, progress = random.choice(owners)
    file.write_bytes(file.read_bytes()[:-20])
    with life.may_fail({Cause.FILE_DAMAGED}):
        assert_archive_agrees(life, life.archive)
    file.unlink()
    progress.unlink()
    life.model.has_whole_archive = False
    catch_up(life)


@step(when=can_archive)
def ask_under_another_name(life, random):
    catch_up(life)
    with life.must_fail({Cause.ANOTHER_ARCHIVE}):
        exported(life, "--as-of", "now", "--name", new_name())
