"""`explain`: what became of each event of one feature, and why."""
