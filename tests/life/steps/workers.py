"""Stops, starts and kills of the worker."""

import shutil
import time

from tests.life.kills import Kill
from tests.life.life import now_ms
from tests.life.steps.events import new_events, send_all
from tests.life.steps.step import has_worker, is_undamaged, step
from tests.life.worker import LocalWorker
from tests.support.instance import wait_for


@step(when=has_worker)
def stop_worker(life, random):
    life.stop_worker()


@step(when=lambda life: not has_worker(life) and is_undamaged(life), copies=4, in_every_mix=True)
def start_worker(life, random):
    life.start_worker()


@step(when=has_worker, fault=True)
def kill_idle_worker(life, random):
    life.kill_worker()


@step(when=is_undamaged, copies=2, fault=True)
def kill_worker_at_commit(life, random):
    """In a batch, or in a takeover if no worker runs. Another starts at once, since readers wait for its fence."""
    kill = Kill(random, writes_max=1 if has_worker(life) else 4)
    with kill.at_a_commit(of_worker=True):
        send_all(life, new_events(life, random))
        if has_worker(life):
            life.let_worker_catch_up()
        else:
            life.start_worker()
    life.kill_worker()
    life.start_worker()
    return life.count_kill(kill, "worker")


@step(when=is_undamaged, fault=True)
def kill_real_worker(life, random):
    """`kill -9` of a `stream-app worker` that has worked, as more events reach it."""
    instance = life.instance
    life.stop_worker()
    process = instance.worker(data_dir=instance.config["data_dir"])
    send_all(life, new_events(life, random))
    ends = instance.cluster.end_offsets(instance.topic("events"))

    def has_read():
        assert process.poll() is None, process.log.read_text()
        return all((checkpoint.position or 0) >= ends[number] for number, checkpoint in instance.checkpoints().items())

    wait_for(has_read, what="the worker to read the log")
    send_all(life, new_events(life, random))
    time.sleep(random.uniform(0, 0.05))
    process.kill()
    instance.processes.pop().wait()
    life.are_stores_behind = True
    life.start_worker()


@step(when=lambda life: has_worker(life) and life.model.has_dead(), copies=2)
def forget(life, random):
    """`forget_after` is on just long enough for every dead feature, so that no timing decides what is forgotten."""
    life.stop_worker()
    life.instance.config["forget_after"] = "50ms"
    life.worker = LocalWorker(life.instance.cluster)
    life.worker.begin()
    for _ in range(2):
        time.sleep(0.06)
        life.worker.read_a_tick()
    del life.instance.config["forget_after"]
    life.stop_worker()
    life.model.forget_the_dead(now_ms())
    life.needs_stores = True
    life.start_worker()


@step(when=is_undamaged, fault=True)
def lose_stores(life, random):
    life.stop_worker()
    shutil.rmtree(life.instance.config["data_dir"])
    life.are_stores_behind = True
    life.start_worker()
