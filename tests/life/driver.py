"""Lives one life: takes the steps that a seed chooses, and runs every check after each."""

from itertools import islice
from random import Random

from tests.life import commands
from tests.life.checks import CHECKS
from tests.life.life import Life
from tests.life.steps import STEPS


class Disagreement(AssertionError):
    """Its text has the steps, and the command that repeats them."""


def draws(life, random, names):
    """Each step's name and seed, without end. They are drawn from a deck, so a short life meets every kind."""
    deck = []
    while True:
        if possible := [name for name in deck if STEPS[name].is_possible(life)]:
            deck.remove(name := random.choice(possible))
            yield name, random.randrange(1000)
        else:
            deck += [name for name in names if name not in deck for _ in range(STEPS[name].copies)]


def tour(life, random, wanted):
    """Like `draws`, but it prefers the wanted kinds of step, and ends once each has been taken."""
    others = draws(life, random, sorted(STEPS))
    while left := [name for name in wanted if not life.counts[name]]:
        possible = [name for name in left if STEPS[name].is_possible(life)]
        if possible and life.sent and random.random() < 0.8:
            yield random.choice(possible), random.randrange(1000)
        else:
            yield next(others) if life.sent else ("send", random.randrange(1000))


def mix_of(random):
    """A life with few kinds of step meets each pair of them more often than one with all."""
    share = random.choice([0.25, 0.4, 1])
    return [
        name
        for name, step in sorted(STEPS.items())
        if random.random() < (2 * share if step.is_fault else share) or step.is_in_every_mix
    ]


def live(instance, seed, *, steps_max=40, script=None, without=(), wanted=None):
    """Returns the counts of what happened.

    The seed draws the steps from a mix of its own, or with `wanted` from all. A `script` gives their names and seeds.
    """
    random = Random(seed)
    life = Life(instance, holds_events=random.random() < 0.4, has_max_speed=random.random() < 0.4)
    names = [name for name in mix_of(random) if name not in without]
    steps = script or islice(tour(life, random, wanted) if wanted else draws(life, random, names), steps_max)
    taken = []
    try:
        with commands.without_waits():
            life.begin()
            for name, step_seed in steps:
                life.notes = []
                taken.append((name, step_seed, life.notes))
                take(life, name, Random(step_seed))
            life.stop_worker()
    except Exception as error:
        raise Disagreement(report(life, seed, taken, error)) from error
    finally:
        life.close()
    return life.counts + life.model.reached()


def take(life, name, random):
    step = STEPS[name]
    assert step.is_possible(life), f"{name} is not possible here"
    has_fired = step.take(life, random) is not False
    life.let_worker_catch_up()
    life.counts["steps"] += 1
    if has_fired:
        life.counts.update([name, "faults"] if step.is_fault else [name])
    for check in CHECKS:
        check(life)


def report(life, seed, taken, error):
    lines = [f"Seed {seed}, after {taken[-1][0] if taken else 'no step'}: {type(error).__name__}: {error}", ""]
    lines.append(f"holds_events={life.holds_events}, has_max_speed={life.has_max_speed}")
    for number, (name, step_seed, notes) in enumerate(taken, 1):
        lines += [f"{number:3}. {name}:{step_seed}", *(f"       {note}" for note in notes)]
    script = ",".join(f"{name}:{step_seed}" for name, step_seed, _ in taken)
    return "\n".join([*lines, f"To repeat it, or a part of it: python -m tests.life --seed {seed} --script {script}"])
