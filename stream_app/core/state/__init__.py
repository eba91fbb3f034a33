"""A partition's state: in memory, and as it is stored."""
