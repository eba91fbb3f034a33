"""The current features: each feature's last revision, kept from `state` for `export`, `LiveView` and `serve`."""
