"""`resize`, which moves an instance to another partition count under a new name.

    plan.py      Refuses what cannot work, and makes the new topics.
    carry.py     Ends the old instance, and builds the new one's changelog and `state` from its tables.
    forward.py   Copies the records that the old workers had not read, for as long as producers write there.

Each step starts from what Kafka has committed, so the same command goes on after a kill.
"""
