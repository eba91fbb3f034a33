"""Reducers: functions over one feature's timeline, whose results are corrected when that timeline changes.

`fold.py` is one reducer's pass over one feature, and can go back to a saved state. `reduction.py` feeds a partition's
revisions to the folds, and notes which features the archive must be asked about. `visits.py` and `trips.py` are the
built-in reducers.
"""
