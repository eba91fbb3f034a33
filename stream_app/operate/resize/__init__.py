"""`resize`, which moves an instance to another partition count under a new name.

    plan.py        Refuses a resize that cannot work, and creates the new topics.
    carry.py       Ends the old instance, and builds the new changelog and `state` from the old tables.
    row_files.py   The scratch files between the old partitions and the new ones.
    forward.py     Copies the records that the old workers had not read, for as long as producers write to the old log.

Each step starts from what Kafka has committed, so the same command resumes after a kill.
"""
