import asyncio
import json
import signal
import time
from random import Random
from types import SimpleNamespace
from urllib.error import HTTPError

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from confluent_kafka import TopicPartition

from stream_app import Settings
from stream_app.kafka import clients
from stream_app.kafka.local.cluster import free_port
from stream_app.ways_out.elected_writer import ensure_copy_topic
from stream_app.ways_out.feed import dumps
from stream_app.ways_out.feed.pages import FeedPages, PageGone
from stream_app.web import feed
from stream_app.web.mounting import mount
from tests.docs.examples import run_example
from tests.support.instance import wait_for
from tests.ways_out import feed_consumer as consumer
from tests.ways_out.feed_consumer import status_of
from tests.ways_out.support import State, address, exported, remake_state


def revisions(server):
    return [
        (entity.feature["id"], entity.feature["revision"])
        for entity in consumer.entities(server)
        if entity.feature["id"]
    ]


def snapshot(server, pages_from=None):
    """Waits out the 503 of a writer that is catching up."""

    def attempt():
        try:
            return consumer.snapshot(server, pages_from)
        except HTTPError as error:
            if error.code != 503:
                raise

    return wait_for(attempt, what="a snapshot")


def wait_until_fed(server, state):
    wait_for(lambda: snapshot(server)[1] == state.features)
    wait_for(lambda: len(revisions(server)) >= len(state.written), what="the feed")


def test_pages_grow_are_sealed_and_then_never_change(instance, state):
    server = address(instance.spawn("serve", "--feed-page-size", 1000))
    wait_until_fed(server, state)
    empty_at, nothing = consumer.snapshot(server)
    state.put("a", text='\r\n--"ü')
    state.abort("never")
    wait_until_fed(server, state)
    growing = consumer.page(f"{server}/feed")
    url, unchanged = growing.links["self"], {"If-None-Match": growing.headers["ETag"]}
    assert growing.headers["Cache-Control"] == "no-cache" and status_of(url, **unchanged) == 304

    state.put("larger than a page", text="x" * 3_000_000)
    wait_for(lambda: "next" in consumer.page(url).links)
    sealed = consumer.page(url)
    assert sealed.body == growing.body and status_of(url, **unchanged) == 200
    assert "max-age" in sealed.headers["Cache-Control"]
    state.delete("larger than a page")
    state.churn(Random(1), 60)
    wait_until_fed(server, state)
    assert (consumer.page(url).body, consumer.page(url).links) == (sealed.body, sealed.links)
    assert len(consumer.page(sealed.links["next"]).entities) == 1

    everything = list(consumer.entities(server))
    assert len({entity.id for entity in everything}) == len(everything)
    for resumed in (1, 2, 30, len(everything) - 1):
        last = everything[resumed]
        assert list(consumer.entities(server, last.time, last.id)) == everything[resumed + 1 :]
    assert consumer.apply(nothing, consumer.entities(server, empty_at)) == state.features

    chain, number = url.rsplit("/", 1)[1].split("-")
    snapshot_page = json.loads(consumer.get(f"{server}/snapshot")[1])["pages"][0].rsplit("/", 1)[1]
    for path, status in {
        f"feed/{chain}-{int(number) + 1}": 404,
        f"feed/{chain}-{10**17}": 404,
        f"feed/{'0' * 12}-{number}": 410,
        f"snapshot/{chain}-{number}/{snapshot_page}": 404,
    }.items():
        assert status_of(f"{server}/{path}") == status, path
    assert status_of(f"{server}/feed", Host="a>; rel=next") == 400


@pytest.mark.long
def test_the_feed_begins_at_its_first_request_and_any_server_then_keeps_it_going_unasked(instance, state):
    def is_copied(feature_id):
        return any(f'"id":"{feature_id}"'.encode() in message.value() for message in instance.messages("feed"))

    state.put("early")
    asked, other = instance.spawn("serve"), instance.spawn("serve")
    assert wait_for(lambda: status_of(f"{address(asked)}/features/early") == 200) and address(other)
    assert instance.cluster.find_topic(instance.settings.topic("feed")) is None
    ensure_copy_topic(instance.cluster, instance.settings.topic("feed"))  # As an administrator might.
    time.sleep(3)
    assert instance.messages("feed") == []

    since, features = consumer.snapshot(address(asked))  # It waits for the feed, and gets no 503.
    assert features == state.features
    instance.stop(asked)
    state.put("by the other")
    wait_for(lambda: is_copied("by the other"))
    instance.stop(other)
    state.delete("early")
    state.put("after a restart")
    restarted = instance.spawn("serve")
    wait_for(lambda: is_copied("after a restart"))
    wait_until_fed(address(restarted), state)  # The delete is in another partition, so it may be copied later.
    assert consumer.apply(features, consumer.entities(address(restarted), since)) == state.features
    assert sorted(revisions(address(restarted))) == sorted(state.written)


@pytest.mark.long
def test_two_servers_agree_and_a_frozen_or_killed_writer_loses_and_repeats_nothing(instance, state):
    instance.config |= {"feed_page_size": 3000, "session_timeout": "2s"}
    random, taken = Random(2), []

    def flow(server, pages_from=None):
        for _ in range(3):
            state.churn(random, 30)
            taken.append(snapshot(server, pages_from))
        state.churn(random, 30)

    frozen = instance.spawn("serve")
    flow(address(frozen))
    frozen.send_signal(signal.SIGSTOP)  # It is the writer, since it was alone.
    killed = instance.spawn("serve")
    flow(address(killed))
    wait_until_fed(address(killed), state)
    frozen.send_signal(signal.SIGCONT)
    flow(address(frozen), address(killed))
    wait_until_fed(address(killed), state)
    one, two = ([(page.body, page.headers["ETag"]) for page in consumer.pages(address(s))] for s in (frozen, killed))
    assert one == two and len(one) > 10
    state.churn(random, 30)
    frozen.kill()
    killed.kill()

    server = address(instance.spawn("serve"))
    flow(server)
    wait_until_fed(server, state)
    by_feature = lambda pair: pair[0]  # noqa: E731
    assert sorted(revisions(server), key=by_feature) == sorted(state.written, key=by_feature)
    export = exported(instance)
    for since in {since for since, _ in taken}:
        later = list(consumer.entities(server, since))
        assert all(consumer.apply(features, later) == export for at, features in taken if at == since)


def test_a_consumer_that_may_have_missed_a_delete_cannot_resume(instance, state, monkeypatch):
    server = address(instance.spawn("serve", "--feed-page-size", 256))
    state.put("a", "b", "c")
    wait_until_fed(server, state)
    since, _ = consumer.snapshot(server)
    old = list(consumer.pages(server))

    # A snapshot stays as it was while its features change, until it expires.
    pages = FeedPages(instance.settings)
    kept = dumps.FeedDumps(instance.settings, pages)
    index = kept.newest()
    before = kept.page(index.chain, index.number, *index.pages[0])
    state.delete("a")
    wait_until_fed(server, state)
    kept.newest()
    assert kept.page(index.chain, index.number, *index.pages[0]) == before
    monkeypatch.setattr(dumps, "KEPT_MS", -1000)
    state.delete("b")
    wait_until_fed(server, state)
    assert len(kept.newest().pages) == 1
    with pytest.raises(PageGone):
        kept.page(index.chain, index.number, *index.pages[0])

    place = TopicPartition(pages.topic, 0, int(old[2].links["self"].rsplit("-", 1)[1]))
    for future in instance.admin.delete_records([place]).values():  # As retention does.
        future.result()
    assert [status_of(page.links["self"]) for page in old[:3]] == [410, 410, 200]
    assert "prev" not in consumer.page(old[2].links["self"]).links
    with pytest.raises(consumer.TooOld):
        list(consumer.entities(server, since))

    last = consumer.page(f"{server}/feed")
    remake_state(instance)
    state = State(instance)
    state.put("new")
    wait_for(lambda: status_of(last.links["self"]) == 410)
    wait_until_fed(server, state)
    with pytest.raises(consumer.TooOld):
        list(consumer.entities(server, last.time))


def test_the_example_runs_behind_the_token(instance, state):
    state.churn(Random(3), 50)
    server = address(instance.spawn("serve", "--token", "open"))
    login = {"Authorization": "Bearer open"}
    assert status_of(f"{server}/feed") == 401
    assert instance.cluster.find_topic(instance.settings.topic("feed")) is None
    assert json.loads(run_example(instance, "http.md", "feed_client.py", SERVER=server, TOKEN="open")) == state.features
    links = [consumer.get(f"{server}/feed", **login)[0]["Link"][1:].split(">")[0]]
    links += json.loads(consumer.get(f"{server}/snapshot", **login)[1])["pages"]
    assert {status_of(url) for url in (f"{server}/feed", f"{server}/snapshot", *links)} == {401}


def test_a_quiet_feed_can_still_be_entered_and_links_follow_feed_url(instance):
    instance.config |= {"retention": "4s"}
    State(instance).put("a")
    server = address(instance.spawn("serve", "--feed-url", "https://geo.example/x/"))

    def newest():
        """If the writer stalls, retention takes every page, and the feed starts over with the feature."""
        try:
            return consumer.page(f"{server}/feed")
        except HTTPError as error:
            if error.code not in (410, 503):
                raise

    def is_later_filler(page):
        return page.links["self"] != first.links["self"] and {one.feature["id"] for one in page.entities} == {""}

    wait_for(lambda: status_of(f"{server}/snapshot") == 200)
    first = wait_for(newest)
    assert first.links["self"].startswith("https://geo.example/x/feed/")
    wait_for(lambda: (page := newest()) and is_later_filler(page), what="a page with only a filler")


def test_the_routes_answer_503_while_kafka_is_away(monkeypatch):
    def impatient_admin(*arguments, new_admin=clients.new_admin):
        admin = new_admin(*arguments)
        return SimpleNamespace(list_topics=lambda timeout: admin.list_topics(timeout=timeout / 20), poll=admin.poll)

    monkeypatch.setattr(clients, "new_admin", impatient_admin)

    async def ask():
        app = mount({"features": web.Application()})
        feed.setup(app, Settings.load(brokers=f"127.0.0.1:{free_port()}"))
        async with TestClient(TestServer(app)) as client:
            responses = await asyncio.gather(client.get("/feed"), client.get("/snapshot"))
            return [(response.status, (await response.json())["error"][:15]) for response in responses]

    assert asyncio.run(ask()) == [(503, "No Kafka broker")] * 2
