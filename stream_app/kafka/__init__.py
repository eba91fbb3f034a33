"""Kafka plumbing for every other package: clients, topics, reading, transactions, retries and a local broker."""
