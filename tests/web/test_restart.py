"""`serve` goes on from the features that it has stored."""

import re
import sqlite3
import time
from contextlib import closing

from tests.support.instance import wait_for
from tests.ways_out.support import State
from tests.web.support import Server


def read_until(server):
    return float(re.search(r"^stream_app_view_read_until_seconds\S+ (\S+)", server.get("/metrics"), re.M)[1])


def test_after_a_kill_it_reads_only_what_is_new_and_does_not_wait_for_a_request(instance):
    state, first = State(instance), Server(instance)
    state.put("kept", "deleted")
    assert str(read_until(first)) == "nan" and not (instance.folder / "stream-app-data").exists()
    wait_for(lambda: first.get("/features/kept", None).get("id") and first.get("/features/deleted", None).get("id"))
    first.process.kill()
    first.process.wait()

    (path,) = instance.folder.glob("stream-app-data/*/view-0/*.sqlite")
    with closing(sqlite3.connect(path)) as database, database:  # Reading `state` from its start would undo this.
        database.execute("""UPDATE features SET json = CAST(replace(json, '{}', '{"stored":1}') AS BLOB)""")
    state.delete("deleted")
    state.put("new")
    changed_at, second = time.time(), Server(instance)
    wait_for(lambda: read_until(second) >= changed_at)
    found = [(one["id"], one["properties"]) for one in second.get("/features")["features"]]
    assert found == [("kept", {"stored": 1}), ("new", {})]
    assert instance.stop(second.process) == 0
