"""Everything that can happen to an instance. Importing a module adds its steps to `STEPS`."""

from tests.life.steps import archives, backups, consumers, events, instances, reducers, snapshots, topics, workers  # noqa: F401
from tests.life.steps.step import STEPS as STEPS
