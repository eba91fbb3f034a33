"""The settings of logs and the map."""

from .kinds import Group


class Operating(Group):
    pass
