"""A model test of an instance's whole life, on real Kafka, RocksDB and a real archive.

`driver.py` draws steps from `steps/` by a seed, and after each runs every check of `checks.py`. A check compares an
answer with `model.py`, or a failure with `causes.py`. To cover a new feature, teach it to the model and add a step.
"""
