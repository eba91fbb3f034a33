"""Carries the tables of an instance over to another partition count.

    rows.py     The resize rows, which pass from the old partitions to the new ones.
    split.py    Splits an old partition's table into rows, each addressed to a new partition.
    gather.py   Finds the current view of each feature that others refer to, and builds a new partition's table.
    unread.py   Routes the records that the old partitions had not read.

The old tables must have no unfinished work, and must have the same rules and fences. The log clock does not advance
between the old log and the new one.
"""
