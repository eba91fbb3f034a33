"""Mapping a record of any format to an event. Nothing here knows which way in the record took."""
