"""Real Apache Kafka on this machine, with neither Docker nor an installed Java."""

from .cluster import LocalKafka, answers, free_port

__all__ = ["LocalKafka", "answers", "free_port"]
