"""What an instance has stored in Kafka, as every part reads it: its origin, topic ids, erasures, fences and resizes."""
