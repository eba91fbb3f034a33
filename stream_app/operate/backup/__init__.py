"""`backup` and `restore`.

files.py      The backup's format, in a folder or a bucket.
take.py       Copies each partition's table, and the snapshots' layers, from Kafka.
plan.py       Refuses a restore that cannot work, and finds what the archive can add.
catch_up.py   Brings a backed-up table as far as the archive has come.
restore.py    Builds the instance. The same command resumes after a kill.
report.py     Says what was lost, and what is left to do.
"""
