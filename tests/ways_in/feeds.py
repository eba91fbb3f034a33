"""A feed's server on loopback, which answers as a test tells it to."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit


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


class ArcGis:
    """A layer's `query`, which gives 20 features at a time. Without `orderByFields` their order is its own."""

    def __init__(self, count):
        self.rows = list(range(1, count + 1))

    def __call__(self, request):
        assert request.path.endswith("/FeatureServer/0/query") and request.query["outSR"] == "4326"
        is_geojson, offset = request.query["f"] == "geojson", int(request.query.get("resultOffset", 0))
        rows = self.rows if is_geojson or request.query.get("orderByFields") == "OBJECTID" else self.rows[::-1]
        page, more = rows[offset : offset + 20], {"exceededTransferLimit": True} if len(rows) > offset + 20 else {}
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
