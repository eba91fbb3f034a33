"""Fences on their way in: from a GeoJSON feature or a file to the record that sets one, and on to every partition."""
