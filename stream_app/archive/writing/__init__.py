"""Everything that changes the archive: the archiver, `run`, retention and erasure."""
