"""The settings of the ways out."""

from .kinds import Group


class Outputs(Group):
    pass
