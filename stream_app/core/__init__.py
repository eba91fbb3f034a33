"""The core: everything that decides a partition's output, as a function of its log and its rules.

Nothing here may use Faust, Kafka, RocksDB, a file or a clock. Start reading at `engine.Engine`, which takes each record
through `formats/parse.py`, `admit.py`, `release.py`, `settle.py` and `outcomes.py`, in that order.
"""
