"""What an administrator has to set up for an instance whose login may create nothing."""

from ..settings import Settings
from .topics import in_sync_config

Layouts = dict[str, tuple[int, dict[str, str]]]  # Each topic's partition count and settings, by its name.

ACLS = {
    "--topic": ("Read", "Write", "Describe", "DescribeConfigs"),
    "--group": ("Read", "Describe"),
    "--transactional-id": ("Write", "Describe"),
}


def setup_script(settings: Settings, layouts: Layouts) -> str:
    """Commands for Kafka's own tools. Every name and value in them has been checked, so none needs quoting."""
    server = f"--bootstrap-server {','.join(settings.brokers)}"
    in_sync = in_sync_config(settings.replication)
    lines = ["# Topics"]
    for name, (partitions, config) in layouts.items():
        size = f"--partitions {partitions} --replication-factor {settings.replication}"
        options = " ".join(f"--config {key}={value}" for key, value in (config | in_sync).items())
        lines += [f"kafka-topics.sh {server} --create --topic {name} {size} \\", f"  {options}"]
    lines += ["", "# ACLs: set PRINCIPAL to the instance's login, written User:NAME"]
    for resource, operations in ACLS.items():
        allowed = " ".join(f"--operation {operation}" for operation in operations)
        lines += [
            f'kafka-acls.sh {server} --add --allow-principal "$PRINCIPAL" \\',
            f"  --resource-pattern-type prefixed {resource} {settings.topic('')} {allowed}",
        ]
    return "\n".join(lines)
