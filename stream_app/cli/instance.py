"""Commands that run an instance."""

import sys
import time
from collections import Counter

import click

from ..errors import StreamAppError, UsageError
from ..settings import Settings
from ..settings.cluster import Connection, Layout, Limits, LocalBroker
from ..settings.http import Listening
from ..settings.operating import Health, Logs
from ..settings.processing import Clock, Conflicts, Folder, Holding, Membership
from ..settings.tracking import Fencing, Tracking
from ..text import counted, printable
from .options import command


@command(LocalBroker)
@click.option("--map", "with_map", is_flag=True, help="Then keep it running, with the live map open.")
def demo(settings: Settings, with_map: bool) -> int:
    """See it work, on generated data and a Kafka of its own.

    It sends a fleet's disordered events, kills a worker, checks the output against the truth, and stops everything.
    """
    from ..demo.scenario import run_demo

    return 0 if run_demo(settings, with_map=with_map) else 1


@command(Connection, Folder, LocalBroker)
def kafka(settings: Settings) -> None:
    """Run a local Apache Kafka until Ctrl-C.

    It listens at `brokers`, on this machine only, and keeps its topics in `data_dir`. Give three ports for three nodes.
    """
    from ..kafka.local import LocalKafka

    addresses = [broker.rpartition(":") for broker in settings.brokers]
    if any(host not in ("127.0.0.1", "localhost") for host, _, _ in addresses):
        raise UsageError("A local Kafka has no login, so it listens on this machine only: set `brokers` to 127.0.0.1.")
    ports = [int(port) for _, _, port in addresses]
    cluster = LocalKafka(settings.data_dir / ".kafka", ports=ports, maven_repository=settings.maven_repository)
    try:
        cluster.start()
        click.echo(f"Kafka is ready at {cluster.brokers}, with its data in {cluster.folder}.", err=True)
        while all(process.poll() is None for process in cluster.processes.values()):
            time.sleep(0.5)
        raise StreamAppError(f"Kafka has stopped: see the logs in {cluster.folder}.")
    except (KeyboardInterrupt, SystemExit):
        click.echo("Stopping Kafka.", err=True)
    finally:
        cluster.stop(grace_s=15)


@command(
    Connection,
    Holding,
    Conflicts,
    Tracking,
    Fencing,
    Clock,
    Layout,
    Limits,
    Folder,
    Membership,
    Listening,
    Health,
    Logs,
)
def worker(settings: Settings) -> None:
    """Order events and publish each feature's state.

    Start more with the same name to share the partitions. `faust -A stream_app worker` is the same.
    """
    from ..runtime.worker.app import run_worker

    run_worker(settings)


@command(Connection, Layout, Limits)
@click.option("--print", "only_print", is_flag=True, help="Touch nothing: list the topics and ACLs that are needed.")
@click.option("--update", is_flag=True, help="Also bring existing topics to the settings. A size limit only rises.")
@click.option("--delete", is_flag=True, help="Delete the instance's topics and groups, after a question.")
@click.option("--yes", is_flag=True, help="With --delete: ask no question.")
def topics(settings: Settings, only_print: bool, update: bool, delete: bool, yes: bool) -> None:
    """Create the topics that are missing, and check them all; or delete them."""
    if (delete and (only_print or update)) or (yes and not delete):
        raise UsageError("--delete goes with neither --print nor --update, and --yes only with --delete.")
    if delete:
        _delete_instance(settings, is_confirmed=yes)
        return

    from ..kafka.cluster import Cluster
    from ..kafka.topic_config import wanted_config
    from ..kafka.topic_script import setup_script
    from ..kafka.topic_setup import ensure_topics
    from ..kafka.topics import ROLES, optional_topics
    from ..ways_in.snapshots import topic as snapshots
    from ..ways_out.elected_writer import copy_topic_config

    has_snapshots = settings.snapshot or any(mapping.snapshot for mapping in settings.mappings.values())
    if only_print:
        layouts = {settings.topic(role): (settings.partitions, wanted_config(settings, role)) for role in ROLES}
        if settings.feed:
            layouts[settings.topic("feed")] = 1, copy_topic_config(settings)
        if has_snapshots:
            layouts[settings.topic(snapshots.ROLE)] = snapshots.PARTITIONS, snapshots.CONFIG
        click.echo(setup_script(settings, layouts))
        return
    cluster = Cluster(settings)
    extra = optional_topics(settings, cluster.admin)
    made = list(ensure_topics(settings, cluster.admin, extra=extra, update=update, may_be_new=True).values())
    if has_snapshots:
        made.append(snapshots.ensure_topic(cluster))
    for topic in made:
        click.echo(f"{topic.name}: {topic.partitions} partitions, cleanup.policy={topic.config['cleanup.policy']}")


def _delete_instance(settings: Settings, *, is_confirmed: bool) -> None:
    from ..kafka.cluster import Cluster
    from ..operate.removal import plan_removal, remove

    cluster = Cluster(settings)
    removal = plan_removal(cluster)
    lines = [f"This deletes for good, at {','.join(settings.brokers)}:"]
    lines += [*(f"  topic {name}" for name in removal.topics), *(f"  group {name}" for name in removal.groups)]
    if removal.others:
        lines += ["These stay, since stream-app did not make them:", *(f"  {name}" for name in removal.others)]
    click.echo("\n".join(map(printable, lines)), err=True)
    if not is_confirmed:
        click.echo(f"Type the instance's name, {settings.name}, to go on: ", nl=False, err=True)
        if sys.stdin is None or sys.stdin.readline().strip() != settings.name:
            raise StreamAppError("That is not its name, so nothing was deleted. In a script, give --yes.")
    remove(cluster, removal)
    click.echo(
        f"Deleted {counted(len(removal.topics), 'topic')} and {counted(len(removal.groups), 'group')}. "
        f"What is outside Kafka stays: the folder {settings.name} in each worker's `data_dir`, archives and tables.",
        err=True,
    )


@command(Connection, Layout, Limits, Membership, Clock)
def doctor(settings: Settings) -> int:
    """Try what the instance needs of Kafka, and name the cure for each failure.

    It tries the connection, the login, ACLs, topic settings, a group, a transaction and the clocks. It makes no topic,
    commits nothing, and may run beside the workers. Give it their settings.
    """
    from ..operate.doctor.checkup import checkup

    levels: Counter[str] = Counter()
    for name, finding in checkup(settings):
        click.echo(f"{finding.level:<9}  {name:<15}  {printable(finding.text)}")
        levels[finding.level] += 1
    click.echo(", ".join(f"{level}: {count}" for level, count in levels.items()).capitalize() + ".", err=True)
    return 1 if levels["failed"] else 0


@command(Connection, Folder, Holding, Conflicts, Clock, Limits)
def repair(settings: Settings) -> None:
    """Mend an instance after a topic was deleted or made again.

    It fills a lost changelog from the stores in `data_dir`, publishes what a new `state` lacks, and goes on with what
    is left of `events`. Give it the workers' settings, and start them afterwards. It may be run again at any time.
    """
    from ..kafka.cluster import Cluster
    from ..runtime.repair.repair import repair as mend

    verdict = "needs no repair"
    for sentence in mend(Cluster(settings)):
        click.echo(sentence)
        verdict = "is mended: start its workers"
    click.echo(f"{settings.name} {verdict}.")
