"""`analyze`: how late a feed's events are, and which `max_wait` and `expire_after` suit it."""
