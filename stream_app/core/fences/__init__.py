"""Fences, and the crossings that features make. Every module here but `fence.py` and `extents.py` loads GEOS."""
