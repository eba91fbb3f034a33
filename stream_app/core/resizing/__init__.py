"""Carries the tables of an instance over to another partition count.

    split.py    An old partition's table becomes parcels, each addressed to a new partition.
    gather.py   A new partition answers for the features that others refer to, and then makes its table from parcels.
    unread.py   The records that the old partitions had not read go to the new ones.

The old tables must not be busy, and must have the same rules and fences. No clock runs between the two logs.
"""
