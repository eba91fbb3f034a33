"""Every decision, as a function of a partition's log and its rules.

Nothing here may touch Faust, Kafka, RocksDB, a file or a clock. `engine.Engine` is the way in.
"""
