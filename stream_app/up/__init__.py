"""`stream-app up`: every process of one server, started in order and kept running."""
