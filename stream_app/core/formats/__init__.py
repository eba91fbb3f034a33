"""Parsing and encoding the records that the core reads and writes."""
