"""Turns records of any shape into events.

`mapper.py` keeps a `Plan` for each shape of record. A plan has a part for each member of the event: `ids.py`,
`times.py`, `locations.py` and `properties.py`. Each part chooses its fields once, and then only reads them. Where two
readings are plausible, a part raises `Ambiguous`, and never guesses.
"""
