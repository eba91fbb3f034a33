"""`erase`: taking away a feature and its past, and saying where copies remain."""
