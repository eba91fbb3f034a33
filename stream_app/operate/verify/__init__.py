"""`verify`, which replays the log and compares the result with what the workers published."""
