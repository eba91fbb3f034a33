"""`doctor`: tries what an instance needs of its cluster. It makes no topic, and commits no record or offset."""
