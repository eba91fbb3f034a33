"""OGC API Features, Part 1: the features, the fences and the timelines as collections that a GIS can open."""
