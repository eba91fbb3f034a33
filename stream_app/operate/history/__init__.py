"""Questions to the archive: timelines, the map as of a time, tracks and visits."""
