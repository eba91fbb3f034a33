"""A user's program that keeps a copy of the features with `read_revisions`, and stores its bookmark with the copy."""

from dataclasses import dataclass, field
from itertools import islice

from stream_app import read_revisions
from stream_app.ways_out.following.erasures import is_erasure


@dataclass
class Reader:
    bookmark: str = "start"
    last: dict = field(default_factory=dict)  # The last revision of each feature, deletes too.
    is_topic_gone: bool = False  # The `state` that its bookmark names.
    is_before_resize: bool = False
    start_overs: int = 0

    def resume(self, settings, count=None):
        """Read `count` revisions, or all. Each must be its feature's next: none is repeated, and none is skipped."""
        with read_revisions(settings, start=self.bookmark, on_start_over=self._start_over) as revisions:
            try:
                for revision in islice(revisions, count):
                    if before := self.last.get(revision.id):
                        step = revision.revision - before.revision
                        # An erasure hides the revisions that the reader had yet to read. A deleted feature may have
                        # been forgotten, and the checks compare its new number with the model's.
                        assert step == 1 or (step > 1 and (is_erasure(revision.json) or before.deleted)), (
                            f"the reader got {revision} after {before}"
                        )
                    self.last[revision.id] = revision
            finally:
                self.bookmark = revisions.bookmark
        if count is None:
            self.is_topic_gone = self.is_before_resize = False

    def features(self):
        return {one.id: one.__geo_interface__ for one in self.last.values() if not one.deleted}

    def _start_over(self):
        assert self.is_topic_gone, f"the reader had to start over from {self.bookmark}"
        self.last = {}
        self.start_overs += 1
