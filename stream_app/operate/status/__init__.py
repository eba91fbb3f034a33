"""`status`: reports an instance's counts, and whether the instance is healthy."""
