"""Where a process serves HTTP."""

from .kinds import Group, Text, setting


class Listening(Group):
    host: Text = setting("127.0.0.1", "The address on which to serve HTTP.")
    port: int | None = setting(None, "The HTTP port: 8080 for `serve`, 6066 for a worker.", ge=0, le=65535)


class Door(Group):
    pass
