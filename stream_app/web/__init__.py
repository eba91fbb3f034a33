"""The HTTP server of `serve`: the webhook, the feed and the map."""
