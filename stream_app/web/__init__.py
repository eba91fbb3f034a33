"""The HTTP server of `serve`: the webhook, the features, OGC API, the feed and the map."""
