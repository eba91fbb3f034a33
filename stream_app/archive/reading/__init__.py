"""Queries on the archive: timelines, the map as of a time, tracks and visits.

`history.History` is the interface. Every query goes through `timelines.Timelines`, which has `query.py` select the rows
and `folding.py` turn them into states. Erasures, resets, earlier logs and gaps are handled there and below.
"""
