"""The control: a worker with the commit's two steps in the wrong order. A check that passes it proves nothing."""

from stream_app.cli import main
from stream_app.runtime.partition import committer
from stream_app.runtime.partition.committer import PartitionCommitter


class StoreFirst(PartitionCommitter):
    def commit(self, result, origin=None, on_sent=lambda: None):
        if origin is not None:
            result.changes.insert(0, origin.change())
        self._position.synced_ms = self._now_ms()
        self._position.position += len(result.changes) + 1
        self.store.write([*result.changes, self._position.change()])
        self.transactions.commit(result, on_sent)


if __name__ == "__main__":
    committer.PartitionCommitter = StoreFirst
    main()
