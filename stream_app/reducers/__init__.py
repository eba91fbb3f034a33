"""Reducers as users write and name them. `core/reducing/` runs them, and `operate/reduce/` does so on Kafka."""
