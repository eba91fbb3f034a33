"""From a record of any shape to an event. Nothing here knows which door the record came through."""
