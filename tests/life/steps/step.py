"""How a step is declared."""

from collections.abc import Callable
from typing import NamedTuple


class Step(NamedTuple):
    take: Callable  # Called with the life, and a `Random` of the step's own. False means that its fault did not fire.
    is_possible: Callable  # Called with the life.
    copies: int  # How often it is in the deck from which a life draws.
    is_fault: bool
    is_in_every_mix: bool


STEPS = {}


def step(*, when=lambda life: True, copies=1, fault=False, in_every_mix=False):
    """Makes a function a step, under its own name."""

    def add(take):
        STEPS[take.__name__] = Step(take, when, copies, fault, in_every_mix)
        return take

    return add


def is_undamaged(life):
    return not life.damage


def has_worker(life):
    return life.worker is not None
