"""Geometry: GeoJSON's structure, validation and repair, and the set operations of merges.

A stream of points imports only `structure`, `screen` and `points`. Most other modules load NumPy, GEOS or PROJ.
"""
