"""A feed's server on loopback, which answers as a test tells it to."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

from tests.ways_in.layers import collection


class Feed(ThreadingHTTPServer):
    """`answer` is a body, or a status, headers and a body; or a function from the request to either."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.requests = None, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        address = urlsplit(self.path)
        request = SimpleNamespace(path=address.path, query=dict(parse_qsl(address.query)), headers=self.headers)
        self.server.requests.append(request)
        answer = self.server.answer(request) if callable(self.server.answer) else self.server.answer
        status, headers, body = answer if isinstance(answer, tuple) else (200, {}, answer)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                if value is not None:
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class Ogc:
    """A collection's `items`, ten to a page by offset. `between` is called after each first page."""

    def __init__(self, count, *, counts=True):
        self.rows, self.counts, self.between = [f"f{number}" for number in range(count)], counts, lambda: None

    def __call__(self, request):
        offset = int(request.query.get("offset", 0))
        members = {"numberMatched": len(self.rows)} if self.counts else {}
        members["links"] = [{"rel": "next", "href": f"?offset={offset + 10}"}] * (len(self.rows) > offset + 10)
        page = collection(dict.fromkeys(self.rows[offset : offset + 10], 0), **members)
        if not offset:
            self.between()
        return page


class ArcGis:
    """A layer's `query`, which gives 20 features at a time. Without `orderByFields` their order is its own.

    The `hidden` rows are left out after a page is cut, as by a spatial filter. `paging` is True, "ignored", or the
    answer with which an offset is refused.
    """

    def __init__(self, count, *, hidden=(), paging=True):
        self.rows, self.hidden, self.paging = list(range(1, count + 1)), hidden, paging

    def __call__(self, request):
        query = request.query
        assert request.path.endswith("/FeatureServer/0/query") and query["outSR"] == "4326"
        if "returnIdsOnly" in query:
            return {"objectIdFieldName": "OBJECTID", "objectIds": [n for n in self.rows if n not in self.hidden]}
        if "resultOffset" in query and self.paging not in (True, "ignored"):
            return self.paging
        is_geojson, offset = query["f"] == "geojson", int(query.get("resultOffset", 0)) * (self.paging is True)
        rows = self.rows if is_geojson or query.get("orderByFields") == "OBJECTID" else self.rows[::-1]
        if "objectIds" in query:
            rows = [n for n in rows if str(n) in query["objectIds"].split(",")]
        page = [n for n in rows[offset : offset + 20] if n not in self.hidden]
        more = {"exceededTransferLimit": True} if len(rows) > offset + 20 else {}
        if is_geojson:
            geometry = {"type": "Point", "coordinates": [1, 2]}
            features = [{"type": "Feature", "id": n, "geometry": geometry, "properties": {"v": n}} for n in page]
            return {"type": "FeatureCollection", "features": features, "properties": more}
        return {
            "objectIdFieldName": "OBJECTID",
            "geometryType": "esriGeometryPoint",
            "spatialReference": {"wkid": 4326},
            "fields": [{"name": "OBJECTID", "type": "esriFieldTypeOID"}, {"name": "v", "type": "esriFieldTypeInteger"}],
            "features": [{"attributes": {"OBJECTID": n, "v": n}, "geometry": {"x": 1, "y": 2}} for n in page],
            **more,
        }
