"""A client of `/stream`."""

import http.client
import json
from urllib.parse import urlsplit


class Events:
    def __init__(self, address, query="", headers=None):
        parts = urlsplit(address)
        self._connection = http.client.HTTPConnection(parts.netloc, timeout=60)
        self._connection.request("GET", f"{parts.path}/stream?{query}", headers=headers or {})
        self._response = self._connection.getresponse()
        assert self._response.status == 200, self._response.read()
        self.last_id, self.notices = None, []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._response.close()
        self._connection.close()

    def next(self):
        """The next event's name, which is None for a record, and its data."""
        fields = {}
        while (line := self._response.readline().decode()) != "\n" or "data" not in fields:
            assert line, "the stream has ended"
            name, _, value = line.removesuffix("\n").partition(": ")
            fields[name] = value
        self.last_id = fields.get("id", self.last_id)
        return fields.get("event"), json.loads(fields["data"])

    def until(self, wanted):
        """The records that come before the event of this name."""
        records = []
        while (event := self.next())[0] != wanted:
            (self.notices if event[0] else records).append(event if event[0] else event[1])
        self.notices.append(event)
        return records

    def take(self, count):
        records = []
        while len(records) < count:
            name, data = self.next()
            self.notices.append((name, data)) if name else records.append(data)
        return records
