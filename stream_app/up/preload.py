"""Imported once by the fork server. Its children share the memory of these modules, and start at once."""

import gc
import os
from importlib import import_module

# OpenBLAS would start a thread for each core, and no thread may run when a process forks.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
for name in "cli", "service", "runtime.worker.app", "ways_in.ingester", "ways_out.following", "up.process":
    import_module(f"stream_app.{name}")
import_module("shapely")  # Most children would import it, and NumPy, later and each for itself.
gc.freeze()  # A collection writes to every object that it visits, which would make a private copy of its page.
