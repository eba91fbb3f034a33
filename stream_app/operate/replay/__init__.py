"""`replay`, which processes a log again into another instance."""
