"""The one reader of `state` and `crossings`. It handles erasures, resizes and lost topics, so that no way out has to.

To write a way out, apply the steps of `follow` to a copy, and store each step's position with that copy:

    for step in follow(cluster, stored_position):
        if step.start_over:
            copy.clear()
        copy.write(step.revisions(), step.position)

A way out that consumes through a Kafka group of its own, as the webhook sink and the queue do, passes each record
through a `RecordFilter` just before delivery, and stops when its `TopicEnd` has an error.
"""

from .erasures import RecordFilter
from .resizes import TopicEnd
from .state import AnotherInstance, can_resume, continues, follow
from .steps import StatePosition, Step, Steps, log
from .topics import read_topic

__all__ = [
    "AnotherInstance", "RecordFilter", "StatePosition", "Step", "Steps", "TopicEnd",
    "can_resume", "continues", "follow", "log", "read_topic",
]  # fmt: skip
