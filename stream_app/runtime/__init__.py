"""The Kafka runtime around the core: commit, restore, the Faust worker and the replay."""
