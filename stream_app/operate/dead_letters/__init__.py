"""`dead-letters`: listing refused records, and sending them again."""
