"""`sink webhook`, against a local receiver whose judge of signatures is the standard's own library."""

import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from standardwebhooks import Webhook

from tests.support.events import box, event, fence, point
from tests.support.instance import wait_for

SECRET = "whsec_" + "c2VjcmV0" * 5


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = Webhook(SECRET).verify(self.rfile.read(int(self.headers["Content-Length"])), dict(self.headers))
            with lock:
                status = server.status_of(body)
                server.posts.append((self.headers["webhook-id"], status, body))
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    lock = threading.Lock()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.url = [], f"http://127.0.0.1:{server.server_port}/alerts?key=hidden"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def taken(receiver):
    """Each id's first post that succeeded."""
    return list({post_id: body for post_id, status, body in list(receiver.posts) if status == 204}.values())


def in_and_out(instance, seconds):
    instance.produce(
        *(event(n, second, geometry=point(1 + 4 * (second % 2), 1)) for second in seconds for n in range(8))
    )
    instance.settle()


def test_crossings_arrive_signed_and_in_each_feature_s_order_through_failures_and_a_kill(instance, receiver):
    instance.config |= {"webhook_secret": SECRET, "partitions": 1}
    instance.worker()
    instance.produce(json.dumps(fence("depot", box(0, 0, 2, 2))).encode())
    in_and_out(instance, range(10))
    chance = random.Random(1)
    receiver.status_of = lambda body: 503 if chance.random() < 0.2 or len(taken(receiver)) >= 40 else 204
    sink = instance.spawn("sink", "webhook", receiver.url)
    wait_for(lambda: len(taken(receiver)) == 40)
    sink.kill()
    assert "answered 503" in sink.log.read_text() and "hidden" not in sink.log.read_text()

    receiver.status_of = lambda body: 204
    instance.cli("sink", "webhook", receiver.url, "--until-caught-up")
    by_feature = sorted(taken(receiver), key=lambda body: body["id"])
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
    assert taken(receiver) == instance.records() and len({post[0] for post in receiver.posts}) == 2
