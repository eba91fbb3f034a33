"""`analyze`: how late a feed's events are, and which `max_wait` suits it."""
