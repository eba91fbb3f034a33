"""`sink webhook`, against a local receiver."""

import json
import random
import threading
from collections import defaultdict

import pytest

from stream_app import StreamAppError
from stream_app.ways_out.webhook_sink import WebhookSink, schedule
from tests.support.events import box, event, fence, point
from tests.support.instance import wait_for
from tests.ways_out.receiver import Receiver

SECRET = "whsec_" + "c2VjcmV0" * 5


@pytest.fixture
def receiver():
    with Receiver(SECRET) as server:
        yield server


def post_state(instance, receiver):
    instance.config["webhook_secret"] = SECRET
    sink = WebhookSink(instance.settings, receiver.url, "state", "start", None)
    sink.run(until_caught_up=True)
    return sink


def revisions_taken(receiver):
    found = defaultdict(list)
    for body in receiver.taken():
        found[body["id"]].append(body["revision"])
    return found


def in_and_out(instance, seconds):
    instance.produce(
        *(event(n, second, geometry=point(1 + 4 * (second % 2), 1)) for second in seconds for n in range(8))
    )
    instance.settle()


@pytest.mark.long
def test_crossings_arrive_signed_and_in_each_feature_s_order_through_failures_and_a_kill(instance, receiver):
    instance.config |= {"webhook_secret": SECRET, "partitions": 1}
    instance.worker()
    instance.produce(json.dumps(fence("depot", box(0, 0, 2, 2))).encode())
    in_and_out(instance, range(10))
    chance = random.Random(1)
    receiver.status_of = lambda body: 503 if chance.random() < 0.2 or len(receiver.taken()) >= 40 else 204
    sink = instance.spawn("sink", "webhook", receiver.url)
    wait_for(lambda: len(receiver.taken()) == 40)
    wait_for(lambda: "answered 503" in sink.log.read_text())  # The sink warns only after it has committed its offsets.
    sink.kill()
    assert "hidden" not in sink.log.read_text()

    receiver.status_of = lambda body: 204
    instance.cli("sink", "webhook", receiver.url, "--until-caught-up")
    by_feature = sorted(receiver.taken(), key=lambda body: body["id"])
    assert by_feature == sorted(instance.records("crossings"), key=lambda body: body["id"]) and len(by_feature) == 80

    receiver.posts.clear()
    receiver.status_of = lambda body: 422 if (body["id"], body["revision"]) == ("3", 11) else 204
    in_and_out(instance, (10, 11))
    said = instance.cli("sink", "webhook", receiver.url, "--until-caught-up", status=3).stderr
    assert "Posted: 15. Dead-lettered: 1." in said
    (letter,) = instance.records("dead-letter")
    assert (letter["reason"], json.loads(letter["value"])["revision"]) == ("receiver_refused", 11)


@pytest.mark.long
def test_revisions_can_be_posted_and_a_receiver_that_stays_down_is_an_error(instance, receiver):
    instance.config["webhook_secret"] = SECRET
    instance.worker()
    instance.produce(event("a", 1), event("a", 2, op="delete"))
    instance.settle()
    call = "sink", "webhook", receiver.url, "--topic", "state", "--until-caught-up"
    receiver.status_of = lambda body: 404
    assert "127.0.0.1 answered 404" in instance.cli(*call, status=1).stderr
    receiver.status_of = lambda body: 204
    instance.cli(*call)
    assert receiver.taken() == instance.records() and len({post[0] for post in receiver.posts}) == 2


def test_features_that_fail_or_hang_hold_back_no_other_and_go_on_in_order(instance, state, receiver):
    failing, healthy = [f"failing {n}" for n in range(20)], [f"healthy {n}" for n in range(5)]
    state.put("hangs", *["failing 0"] * 1100, *failing)
    state.put(*healthy * 4)
    others_are_done = threading.Event()

    def status_of(body):
        if body["id"] in healthy and sum(one["id"] in healthy for one in receiver.taken()) == 19:
            others_are_done.set()
        return 500 if body["id"] in failing and not others_are_done.is_set() else 204

    receiver.status_of = status_of
    receiver.before_answer = lambda body: body["id"] == "hangs" and others_are_done.wait(60)
    sink = post_state(instance, receiver)
    assert (sink.outcomes["posted"], sink.outcomes["refused"]) == (len(state.written), 0)
    assert revisions_taken(receiver) == {name: list(range(1, last + 1)) for name, last in state.revisions.items()}


@pytest.mark.parametrize("status", [500, 410])
def test_a_feature_that_fails_while_others_are_taken_is_dead_lettered(instance, state, receiver, monkeypatch, status):
    monkeypatch.setattr(schedule, "_PAUSES_MAX", 3)
    state.put(*["bad"] * 30, *[f"good {n}" for n in range(4)] * 20)
    receiver.status_of = lambda body: status if body["id"] == "bad" else 204
    sink = post_state(instance, receiver)
    assert (sink.outcomes["posted"], sink.outcomes["refused"]) == (80, 30)
    assert [json.loads(letter["value"])["revision"] for letter in instance.records("dead-letter")] == [*range(1, 31)]


@pytest.mark.parametrize(("status", "said"), [(500, "Nothing is lost"), (410, "wants no more posts")])
def test_a_receiver_that_fails_for_all_makes_no_dead_letter(instance, state, receiver, monkeypatch, status, said):
    monkeypatch.setattr(schedule, "_PAUSES_MAX", 3 if status == 500 else 100)
    state.put(*[f"f{n}" for n in range(40)] * 3)
    receiver.status_of = lambda body: status
    with pytest.raises(StreamAppError, match=said):
        post_state(instance, receiver)
    assert instance.records("dead-letter") == []
    receiver.status_of = lambda body: 204
    assert post_state(instance, receiver).outcomes["posted"] == 120
