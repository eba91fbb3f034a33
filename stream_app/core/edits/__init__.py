"""Patches and merges: the edits that a feature keeps, and how they are folded into its content.

An *edit* is an event that is kept because the feature's state still depends on it. To *fold* edits is to apply them one
by one in the total order. Start reading at `kept.py`.
"""
