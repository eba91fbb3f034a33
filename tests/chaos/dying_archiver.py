"""An archiver that sends itself SIGKILL in a join of files, which is too brief for a signal from outside to hit.

python dying_archiver.py MOMENT NUMBER archive: it dies in its NUMBERth join, `before` or `after` the file is replaced.
"""

import os
import signal
import sys
from pathlib import Path

from stream_app.archive.writing import writer
from stream_app.cli import main


def die_in_join(moment, number):
    joins = 0

    def on_audit(name, arguments):
        nonlocal joins
        if name == "os.rename" and joins < number:
            joins += str(arguments[1]).endswith(".parquet") and Path(arguments[1]).exists()
            if joins == number and moment == "before":
                os.kill(os.getpid(), signal.SIGKILL)
        elif name == "open" and joins == number:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(on_audit)


if __name__ == "__main__":
    writer._FLUSH_WAIT_MS_MAX = 0  # Files are joined at a flush, and those come half an hour apart in a large archive.
    die_in_join(sys.argv.pop(1), int(sys.argv.pop(1)))
    main()
