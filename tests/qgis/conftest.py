collect_ignore = ["draw.py"]  # Only QGIS's own Python can import it.
