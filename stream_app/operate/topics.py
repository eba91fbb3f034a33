"""`topics`: create all of an instance's topics, or print the commands with which an administrator creates them."""

from ..instance import services
from ..kafka.cluster import Cluster
from ..kafka.topic_config import wanted_config
from ..kafka.topic_script import setup_script
from ..kafka.topic_setup import ensure_topics
from ..kafka.topics import ROLES, Topic, optional_topics, reducer_roles
from ..settings import Settings
from ..ways_in.snapshots import topic as snapshots
from ..ways_out.elected_writer import copy_topic_config


def create_topics(settings: Settings, *, update: bool) -> list[Topic]:
    """Create the missing topics and check the others. With `update`, change the others to match the settings."""
    cluster = Cluster(settings)
    extra = [*optional_topics(settings, cluster.admin), *reducer_roles(settings)]
    topics = list(ensure_topics(settings, cluster.admin, extra=extra, update=update, may_be_new=True).values())
    topics.append(services.ensure_topic(cluster))
    if _takes_snapshots(settings):
        topics.append(snapshots.ensure_topic(cluster))
    return topics


def topics_script(settings: Settings) -> str:
    """The commands for Kafka's own tools. This needs no broker."""
    roles = *ROLES, *reducer_roles(settings)
    layouts = {settings.topic(role): (settings.partitions, wanted_config(settings, role)) for role in roles}
    layouts[settings.topic(services.ROLE)] = 1, services.CONFIG
    if settings.feed:
        layouts[settings.topic("feed")] = 1, copy_topic_config(settings)
    if _takes_snapshots(settings):
        layouts[settings.topic(snapshots.ROLE)] = snapshots.PARTITIONS, snapshots.CONFIG
    return setup_script(settings, layouts)


def _takes_snapshots(settings: Settings) -> bool:
    return settings.snapshot or any(mapping.snapshot for mapping in settings.mappings.values())
