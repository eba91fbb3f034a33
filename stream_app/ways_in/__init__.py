"""Ways in: files, webhooks and other topics become events. They know nothing of the worker."""
