"""A server with no login answers only to names that a stranger's web page cannot have."""

from urllib.request import Request

import pytest

from stream_app.errors import UsageError
from stream_app.hosts import is_allowed
from stream_app.settings import Settings
from tests.operate.support import address_of, fetch
from tests.support.instance import wait_for
from tests.web.conftest import TOKEN

PUBLIC = ["rebound.example", "localhost.rebound.example", "127.0.0.1.rebound.example", "local.example"]
PRIVATE = ["worker", "worker-0.worker.geo.svc", "worker.geo.svc.cluster.local", "host.docker.internal"]
OWN = ["localhost", "app.localhost", "127.0.0.1", "10.1.2.3", "::1"]


def allowed(names, **settings):
    return [name for name in names if is_allowed(name, Settings.load(**settings))]


def test_private_names_count_only_for_a_server_that_listens_on_the_network():
    assert allowed(PUBLIC + PRIVATE + OWN) == OWN
    assert allowed(PUBLIC + PRIVATE + OWN, host="0.0.0.0") == PRIVATE + OWN


def test_the_settings_add_names():
    names = ["maps.example", "a.geo.example", "geo.example", "notgeo.example"]
    assert allowed(names, allowed_hosts="Maps.Example,*.geo.example") == names[:2]
    assert allowed(names, feed_url="https://geo.example:8443/x") == allowed(names, host="geo.example") == names[2:3]
    assert allowed(names, allowed_hosts="*") == names
    with pytest.raises(UsageError, match="no scheme or port"):
        Settings.load(allowed_hosts="https://maps.example")


@pytest.mark.parametrize("path", ["/", "/features", "/map/story?id=bus", "/metrics", "/static/page.js", "/nothing"])
def test_serve_with_no_token_refuses_another_name_on_every_route(server, path):
    error = server.get(path, 403, {"Host": "Rebound.example.:8080", "X-Forwarded-Host": "localhost"})["error"]
    assert "the name rebound.example: add it to `allowed_hosts`" in error


def test_serve_answers_to_localhost_and_addresses_and_with_a_token_to_any_name(server, guarded):
    for host in "LOCALHOST:8080", "localhost.", "[::1]:8080", "10.1.2.3":
        assert server.get("/features/bus", headers={"Host": host})["id"] == "bus"
    server.get("/features/bus", 400, {"Host": "localhost@rebound.example"})
    server.get("/webhooks/spatial-update", 403, {"Host": "rebound.example"}, b"[]")
    assert guarded.get("/features/bus", headers=TOKEN | {"Host": "maps.example"})["id"] == "bus"
    guarded.get("/features/bus", 401, {"Host": "maps.example"})


def test_a_worker_and_another_command_refuse_another_name_too(server):
    instance = server.instance
    probes = instance.spawn("archive", "--archive-path", "second", "--port", 0, "--allowed-hosts", "mine.example")
    for process, name in (instance.processes[0], "localhost"), (probes, "mine.example"):
        url = f"{address_of(process)}/metrics"
        wait_for(lambda url=url: fetch(url)[0] == 200)
        assert fetch(Request(url, headers={"Host": name}))[0] == 200
        assert fetch(Request(url, headers={"Host": "rebound.example"}))[0] == 403
    instance.stop(probes)
