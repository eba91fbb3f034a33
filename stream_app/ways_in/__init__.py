"""The ways in turn files, polled feeds, webhook posts and other topics into events. They do not import the worker."""
