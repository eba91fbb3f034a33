"""Real Apache Kafka on this machine, with neither Docker nor an installed Java."""

from .cluster import LocalKafka, free_port

__all__ = ["LocalKafka", "free_port"]
