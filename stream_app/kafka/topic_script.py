"""`topics --print`: the commands with which an administrator makes an instance's topics and ACLs."""

from ..settings import Settings
from .replication import in_sync_config
from .sizes import message_bytes_min
from .topic_config import wanted_config
from .topic_policy import SIZE
from .topics import OPTIONAL_ROLES

_ACLS = {
    "--topic": ("Read", "Write", "Describe", "DescribeConfigs"),
    "--group": ("Read", "Describe"),
    "--transactional-id": ("Write", "Describe"),
}


def setup_script(settings: Settings, layouts: dict[str, tuple[int, dict[str, str]]]) -> str:
    """Commands for Kafka's own tools, given each topic's partition count and configuration.

    Every name and value has been validated, so none needs shell quoting.
    """
    server = f"--bootstrap-server {','.join(settings.brokers)}"
    in_sync = in_sync_config(settings.replication)

    def create(name: str, partitions: int, config: dict[str, str]) -> list[str]:
        size = f"--partitions {partitions} --replication-factor {settings.replication}"
        options = " ".join(f"--config {key}={value}" for key, value in (config | in_sync).items())
        return [f"kafka-topics.sh {server} --create --topic {name} {size} \\", f"  {options}"]

    needed = message_bytes_min(settings)
    lines = [
        f"# Topics. If the cluster caps {SIZE}, give each that cap: {needed} or more.",
        "# Leave out any setting that it refuses, except cleanup.policy, message.timestamp.type and retention.ms.",
        *(line for name, layout in layouts.items() for line in create(name, *layout)),
    ]
    for role, use in OPTIONAL_ROLES.items():
        commands = create(settings.topic(role), settings.partitions, wanted_config(settings, role))
        lines += ["", f"# Only with {use}", *(f"# {line}" for line in commands)]
    lines += ["", "# ACLs: set PRINCIPAL to the instance's login, written User:NAME"]
    for resource, operations in _ACLS.items():
        allowed = " ".join(f"--operation {operation}" for operation in operations)
        lines += [
            f'kafka-acls.sh {server} --add --allow-principal "$PRINCIPAL" \\',
            f"  --resource-pattern-type prefixed {resource} {settings.topic('')} {allowed}",
        ]
    lines += [
        "",
        "# Only with `intake`, for each topic that it reads",
        f'# kafka-acls.sh {server} --add --allow-principal "$PRINCIPAL" \\',
        "#   --topic TOPIC --operation Read --operation Describe",
    ]
    return "\n".join(lines)
