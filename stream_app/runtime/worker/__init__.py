"""The worker: a Faust app whose consumer group shares the partitions, with a task for each."""
