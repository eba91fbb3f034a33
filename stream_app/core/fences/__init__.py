"""Fences, and the crossings of them that a feature's revisions make. Only `fence.py` loads without GEOS."""
