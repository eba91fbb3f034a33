"""A partition's state: its form in memory, and its stored form in the table."""
