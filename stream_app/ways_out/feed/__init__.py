"""The HTTP feed and its dumps, in the datareplication.io format. `web/feed.py` has the routes."""
