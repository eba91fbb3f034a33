"""A running `serve`, asked over HTTP."""

import json
import subprocess
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from tests.operate.support import address_of


class Server:
    def __init__(self, instance, *flags):
        self.instance, self.process = instance, instance.spawn("serve", "--no-feed", *flags)
        self.address = address_of(self.process)

    def get(self, path, status=200, headers=None, data=None, method=None):
        """The body, parsed if it is JSON. The path may be a whole link. With no `status`, any will do."""
        request = Request(self.address + path.removeprefix(self.address), data, headers or {}, method=method)
        try:
            response = build_opener(ProxyHandler({})).open(request, timeout=90)
        except HTTPError as error:
            response = error
        with response:
            body, self.status, self.headers = response.read(), response.status, response.headers
        assert status is None or response.status == status, body
        return json.loads(body) if "json" in self.headers.get("Content-Type", "") else body.decode()

    def pages(self, path):
        while path:
            page = self.get(path)
            yield page["features"]
            path = links(page).get("next")

    def ids(self, path):
        return [feature["id"] for page in self.pages(path) for feature in page]

    def has_archived(self, count):
        page = self.get("/features?datetime=now&limit=10000", None)
        return page.get("read_until") and len(self.ids("/features?datetime=now&limit=10000")) == count


def links(document):
    return {link["rel"]: link["href"] for link in document["links"]}


def ogrinfo(*arguments):
    """What it prints. GDAL reports a failed page only on standard error, and still exits with 0."""
    done = subprocess.run(["ogrinfo", "-ro", *map(str, arguments)], capture_output=True, text=True, timeout=900)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout
