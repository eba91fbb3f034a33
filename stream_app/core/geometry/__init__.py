"""Geometry: its GeoJSON structure, its normalisation and its set operations.

Only `structure` and `screen` are imported for a stream of points; the rest bring in NumPy, GEOS and PROJ.
"""
