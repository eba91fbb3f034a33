"""Commands that start, set up and repair an instance."""

import sys
from collections import Counter

import click

from ..errors import StreamAppError, UsageError
from ..settings import Settings
from ..settings.cluster import Connection, Layout, Limits, LocalBroker
from ..settings.http import Listening
from ..settings.operating import Health, Logs
from ..settings.processing import Clock, Conflicts, DataFolder, Holding, Membership
from ..settings.tracking import FenceSettings, TrackingSettings
from ..text import counted, printable
from .options import command, refuse_flags
from .printing import say
from .uses import MAKING_TOPICS, RULES


@command(
    also=[LocalBroker],
    examples={"Run the demo and check its output": "demo", "Then watch the ferries on the live map": "demo --map"},
)
@click.option("--map", "with_map", is_flag=True, help="Afterwards, open the live map and keep running until Ctrl-C.")
def demo(settings: Settings, with_map: bool) -> int:
    """See it work, on generated data and a temporary Kafka.

    The demo sends the late and repeated positions of a fleet of ferries, kills a worker, checks the output against the
    true order, and stops everything. The first run downloads Kafka.
    """
    from ..demo.scenario import run_demo

    return 0 if run_demo(settings, with_map=with_map) else 1


@command(
    "brokers",
    "data_dir",
    also=[Connection, LocalBroker],
    examples={
        "One broker, where the other commands look by default": "kafka",
        "Three brokers": "kafka --brokers 127.0.0.1:9092,127.0.0.1:9192,127.0.0.1:9292",
    },
)
def kafka(settings: Settings) -> None:
    """Run a local Apache Kafka until Ctrl-C.

    The broker has no login, and listens on this machine only. It keeps its topics in `data_dir`, and syncs each record
    to the disk before it acknowledges it. The first run downloads Kafka.
    """
    from ..kafka.local.foreground import run_until_stopped

    run_until_stopped(settings, say)


@command(
    "max_wait", "sources", "order_by", "expire_after", "max_speed", "name", "brokers", "data_dir", "port",
    also=[
        Connection, Holding, Conflicts, TrackingSettings, FenceSettings, Clock, Layout, Limits, DataFolder, Membership,
        Listening, Health, Logs,
    ],
    examples={
        "Start with the defaults": "worker",
        "Wait 30 s for late events, and drop features that fall silent": "worker --max-wait 30s --expire-after 10min",
    },
)  # fmt: skip
def worker(settings: Settings) -> None:
    """Put events in order, and publish each feature's state.

    Workers with the same --name share the partitions. Each serves /healthz, /readyz and /metrics.
    `faust -A stream_app worker` starts the same worker.
    """
    from ..runtime.worker.app import run_worker

    run_worker(settings)


@command(
    Layout,
    also=[Connection, Limits, MAKING_TOPICS, "snapshot", "feed", "reducers"],
    examples={
        "Create the topics with 12 partitions": "topics --partitions 12",
        "Print the commands for a Kafka administrator": "topics --print",
        "Change the retention of existing topics": "topics --update --retention 90d",
    },
)
@click.option("--print", "only_print", is_flag=True, help="Change nothing, and print the topics and ACLs to create.")
@click.option("--update", is_flag=True, help="Also apply the settings to existing topics. A size limit is only raised.")
@click.option("--delete", is_flag=True, help="Delete the instance's topics and groups, after you confirm.")
@click.option("--yes", is_flag=True, help="With --delete: do not ask for confirmation.")
def topics(settings: Settings, only_print: bool, update: bool, delete: bool, yes: bool) -> None:
    """Create, check, update or delete the instance's topics.

    With no option, it creates the missing topics and checks the others. A worker does that too when it starts.
    """
    if (delete and (only_print or update)) or (yes and not delete):
        raise UsageError("--delete goes with neither --print nor --update, and --yes only with --delete.")
    if only_print and update:
        raise UsageError("--print touches nothing, so it does not go with --update: give one of them.")
    if not only_print:
        refuse_flags("feed", when="without --print, since `serve` makes the feed's topic: leave it out")
    if delete:
        refuse_flags(MAKING_TOPICS, "snapshot", when="with --delete: leave it out")
        _delete_instance(settings, is_confirmed=yes)
        return

    from ..operate.topics import create_topics, topics_script

    if only_print:
        click.echo(topics_script(settings))
        return
    for topic in create_topics(settings, update=update):
        click.echo(f"{topic.name}: {topic.partitions} partitions, cleanup.policy={topic.config['cleanup.policy']}")


def _delete_instance(settings: Settings, *, is_confirmed: bool) -> None:
    from ..kafka.cluster import Cluster
    from ..operate.removal import plan_removal, remove

    cluster = Cluster(settings)
    removal = plan_removal(cluster)
    lines = [f"This permanently deletes, at {','.join(settings.brokers)}:"]
    lines += [*(f"  topic {name}" for name in removal.topics), *(f"  group {name}" for name in removal.groups)]
    if removal.others:
        lines += ["These stay, since stream-app did not make them:", *(f"  {name}" for name in removal.others)]
    say("\n".join(map(printable, lines)))
    if not is_confirmed:
        click.echo(f"Type the instance's name, {settings.name}, to confirm: ", nl=False, err=True)
        if sys.stdin is None or sys.stdin.readline().strip() != settings.name:
            raise StreamAppError("That is not the instance's name, so nothing was deleted. In a script, give --yes.")
    remove(cluster, removal)
    say(
        f"Deleted {counted(len(removal.topics), 'topic')} and {counted(len(removal.groups), 'group')}. "
        f"What is outside Kafka stays: the folder {settings.name} in each worker's `data_dir`, archives and tables."
    )


@command(
    Connection,
    also=[Layout, Limits, Membership, "max_future", MAKING_TOPICS],
    examples={"Check a cluster before the first worker starts": "doctor --config production.toml"},
)
def doctor(settings: Settings) -> int:
    """Check that the Kafka cluster allows what the instance needs.

    The checks cover the connection, the login, ACLs, topic settings, a consumer group, a transaction and the clocks,
    and each failure comes with its remedy. Use the workers' settings. No topic is created and nothing is committed, so
    the workers may keep running.
    """
    from ..operate.doctor.checkup import checkup

    levels: Counter[str] = Counter()
    for name, finding in checkup(settings):
        click.echo(f"{finding.level:<9}  {name:<15}  {printable(finding.text)}")
        levels[finding.level] += 1
    say(", ".join(f"{level}: {count}" for level, count in levels.items()).capitalize() + ".")
    return 1 if levels["failed"] else 0


@command(
    DataFolder,
    also=[Connection, RULES, MAKING_TOPICS],
    examples={"Repair from a stopped worker's local state": "repair --data-dir stream-app-data"},
)
def repair(settings: Settings) -> None:
    """Repair an instance after a topic was deleted or recreated.

    It rebuilds a lost changelog from the local stores in `data_dir`, republishes the features that a new `state` topic
    lacks, and resumes from what is left of `events`. Use the workers' settings, and start the workers afterwards. It
    is safe to run again.
    """
    from ..kafka.cluster import Cluster
    from ..operate.repair.repair import repair as repair_instance

    verdict = "needs no repair"
    for sentence in repair_instance(Cluster(settings)):
        click.echo(sentence)
        verdict = "is repaired: start its workers"
    click.echo(f"{settings.name} {verdict}.")
