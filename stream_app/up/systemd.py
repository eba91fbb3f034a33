"""A systemd unit that runs `up` as it was called, in the same folder and as the same user."""

import getpass
import re
import sys
from collections.abc import Sequence
from pathlib import Path

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "%": "%%", "$": "$$"})
_UNIT = """\
# Save this as /etc/systemd/system/stream-app.service, and run `systemctl enable --now stream-app`.
[Unit]
Description=stream-app
Wants=network-online.target
After=network-online.target

[Service]
User={user}
WorkingDirectory={folder}
# Secrets such as STREAM_APP_TOKEN, and the variables that `services` uses, go in this file as NAME=value.
EnvironmentFile=-{folder}/stream-app.env
ExecStart={command}
Restart=always
RestartSec=5
# Only `up` gets SIGTERM, so that it can stop Kafka last.
KillMode=mixed
TimeoutStopSec=180

[Install]
WantedBy=multi-user.target"""


def unit_text(arguments: Sequence[str]) -> str:
    """`arguments` are the words after `stream-app`."""
    words = [sys.executable, "-m", "stream_app", *arguments]
    command = " ".join(one if re.fullmatch(r"[\w./:=,-]+", one) else f'"{one.translate(_ESCAPES)}"' for one in words)
    return _UNIT.format(user=getpass.getuser(), folder=str(Path.cwd()).replace("%", "%%"), command=command)
