"""The HTTP feed and snapshot, in the datareplication.io format. The routes are in `web.feed`."""
