"""`replay` and `verify`, which read a log again."""
