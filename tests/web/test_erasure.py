"""After `erase`, no cache or read-ahead of a running server has the feature."""

import json
import time
from types import SimpleNamespace

import pytest

from stream_app.operate.erasure.erase import erase
from stream_app.operate.explain.report import explain
from tests.operate.support import START
from tests.support.events import box, event, fence, point
from tests.support.instance import Instance, wait_for
from tests.web.support import Server, links

SECRET = "Zq7xK2vW9"
PARCELS = [f"parcel {n}" for n in range(4)]  # They are on both partitions, and sort before the van.
AT_ONE_TIME = "/collections/features/items?limit=1&datetime=2026-07-14T00:00:00Z"


@pytest.fixture(scope="module")
def erased(kafka, tmp_path_factory):
    """A server that had shown the van everywhere, and the links to later pages that a client had by then."""
    config = {"archive_every": "200ms", "references": "van=van_id"}
    with Instance(kafka.brokers, tmp_path_factory.mktemp("erased"), **config) as instance:
        instance.worker()
        instance.produce(json.dumps(fence("depot", box(0, 0, 2, 2))).encode())  # To partition 0, which has the van.
        instance.produce(event("van", START, {"driver": SECRET, f"note on {SECRET}": 1, "shared": 1}, point(1, 1)))
        instance.settle()
        instance.produce(*(event(one, START + 1, {"van_id": "van", "shared": 2}, point(9)) for one in PARCELS))
        instance.produce(event("gone", START, {"of_the_past": 1}))
        server = Server(instance, "--archive", "--feed")
        wait_for(lambda: "gone" in server.ids("/features"))
        instance.produce(event("gone", START + 1, op="delete"))
        instance.settle()
        wait_for(lambda: server.has_archived(5) and len(server.ids("/features")) == 5)
        assert all(SECRET in str(server.get(f"/map/story?id=parcel+{n}")) for n in range(4))
        assert SECRET in str(server.get("/collections/features/queryables"))
        assert [row["id"] for row in server.get("/map/crossings")["crossings"]] == ["van"]
        later = []
        for path in "/collections/timelines/items?limit=1", AT_ONE_TIME:
            assert SECRET in str(list(server.pages(path)))
            later.append(links(server.get(links(server.get(path))["next"]))["next"])
        here = instance.settings.model_copy(update={"archive_path": str(instance.folder / "archive")})
        time.sleep(1)  # All browsers share one list of crossings for this long, and an erasure can be quicker.
        erase(type(instance.cluster)(here), ["van"])
        yield SimpleNamespace(server=server, later=later, crossings=server.get("/map/crossings"))


def test_the_first_list_of_crossings_lacks_it(erased):
    assert erased.crossings == {"crossings": [], "fault": None}


def test_pages_that_were_read_ahead_lack_it(erased):
    timelines, features = ([one["id"] for page in erased.server.pages(link) for one in page] for link in erased.later)
    assert [one.partition("@")[0] for one in timelines] == PARCELS[1:]
    assert features == PARCELS[2:]


@pytest.mark.parametrize("parcel", PARCELS)
def test_the_story_of_a_feature_that_referred_to_it_has_null_in_its_place(erased, parcel):
    story = erased.server.get(f"/map/story?id={parcel.replace(' ', '+')}")
    for report in story, explain(erased.server.instance.cluster, parcel, last=50):
        assert SECRET not in str(report)
        assert len(report["trail"]) >= 2 and all(one["references"] == {"van": None} for one in report["trail"])


def test_the_columns_lose_the_names_that_only_it_had(erased):
    server = erased.server
    wait_for(lambda: server.ids("/features") == PARCELS)
    for path in "/collections/features/queryables", "/collections/timelines/schema", "/api", "/map/extent":
        assert SECRET not in str(server.get(path))
    assert server.get("/map/extent")["properties"] == ["of_the_past", "shared", "van_id"]


def test_a_feed_that_begins_afterwards_copies_none_of_it(erased):
    assert SECRET in str([one.value() for one in erased.server.instance.messages("state")])
    erased.server.get("/snapshot")
    copied = str([one.value() for one in erased.server.instance.messages("feed")])
    assert SECRET not in copied and all(one in copied for one in PARCELS)
