"""The bytes of the records that the core reads and writes."""
