"""What every edge needs of Kafka: clients, topics, reading, transactions, retries, and a local broker."""
