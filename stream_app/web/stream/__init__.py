"""`/stream`: server-sent events of revisions, crossings or results.

One reader of each topic feeds a `Broadcast`, which keeps the last few seconds for all clients. A client that resumes
from further back reads Kafka by itself until it has reached those.
"""
