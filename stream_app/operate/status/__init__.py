"""`status`: an instance's numbers, and whether it is healthy."""
