"""Reads fences from files or GeoJSON features, validates them, and writes them to every partition of the log."""
