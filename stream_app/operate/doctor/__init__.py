"""`doctor`: checks what an instance needs from its cluster. It creates no topic, and commits no record or offset."""
