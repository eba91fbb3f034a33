"""One partition on Kafka and RocksDB: its takeover, its restore and its commits."""
