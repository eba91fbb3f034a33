"""How records of another shape become events."""

from .kinds import Group, setting


class Mapping(Group):
    id_field: str | None = setting(None, "The dotted path of the feature's id.")
