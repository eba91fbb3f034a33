"""What every edge needs of Kafka: clients, topics, reading a range, and a local broker."""
