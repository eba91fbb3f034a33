"""The reader's stops, after which it resumes from its bookmark."""

from tests.life.checks import reader_causes
from tests.life.steps.step import is_undamaged, step


@step(when=lambda life: life.is_reader_running)
def stop_reader(life, random):
    life.is_reader_running = False


@step(when=lambda life: not life.is_reader_running and is_undamaged(life))
def read_a_little(life, random):
    with life.may_fail(reader_causes(life, life.reader)):
        life.reader.resume(life.instance.settings, random.randint(1, 4))


@step(when=lambda life: not life.is_reader_running, in_every_mix=True)
def start_reader(life, random):
    life.is_reader_running = True
