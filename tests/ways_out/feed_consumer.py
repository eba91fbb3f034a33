"""A consumer written from the datareplication format alone, which checks the format's rules as it goes.

As a program, `python -m tests.ways_out.feed_consumer URL FILE` keeps a copy and its checkpoint in a SQLite file.
"""

import json
import re
import sqlite3
import sys
import time
from contextlib import suppress
from datetime import datetime
from email import message_from_bytes
from email.utils import format_datetime, parsedate_to_datetime
from http.client import HTTPException
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.request import Request, urlopen


class TooOld(Exception):
    """The feed no longer reaches back to the checkpoint."""


def modified(headers):
    moment = parsedate_to_datetime(headers["Last-Modified"])
    assert format_datetime(moment, usegmt=True) == headers["Last-Modified"]
    return moment.timestamp()


def get(url, method="GET", **headers):
    with urlopen(Request(url, headers=headers, method=method), timeout=60) as response:
        return response.headers, response.read()


def status_of(url, **headers):
    try:
        get(url, **headers)
    except HTTPError as error:
        return error.code
    return 200


def page(url, method="GET"):
    headers, body = get(url, method)
    links = dict(re.fullmatch(r"<(http[^;]+)>; rel=(\w+)", line).group(2, 1) for line in headers.get_all("Link", []))
    entities = []
    if method == "GET":
        message = message_from_bytes(f"Content-Type: {headers['Content-Type']}\r\n\r\n".encode() + body)
        assert message.is_multipart() and not message.defects
        for part in message.get_payload():
            content = part.get_payload(decode=True)
            assert int(part["Content-Length"]) == len(content) and part["Content-Type"] == "application/json"
            entities.append(
                SimpleNamespace(
                    time=modified(part),
                    id=part["Content-ID"],
                    operation=part["Operation-Type"],
                    feature=json.loads(content),
                )
            )
        assert entities[-1].time == modified(headers)
    return SimpleNamespace(headers=headers, body=body, links=links, time=modified(headers), entities=entities)


def pages(server, since=None):
    """From the oldest page, or from the one after the newest that is strictly older than `since`."""
    at = page(f"{server}/feed", "HEAD")
    while "prev" in at.links and (since is None or at.time >= since):
        at = page(at.links["prev"], "HEAD")
    if since is not None and at.time >= since:
        raise TooOld
    url, before = (at.links["self"], None) if since is None else (at.links["next"], at.links["self"])
    while url:
        at = page(url)
        assert at.links["self"] == url and at.links.get("prev") == before
        yield at
        url, before = at.links.get("next"), url


def entities(server, since=None, after_id=None):
    latest = 0
    for at in pages(server, since):
        for entity in at.entities:
            assert entity.time >= latest
            latest = entity.time
            if since is not None and entity.time < since:
                continue
            if after_id is None:
                yield entity
            elif entity.id == after_id:
                after_id = None
    assert after_id is None


def snapshot(server, pages_from=None):
    """Its time, and its features by id."""
    index = json.loads(get(f"{server}/snapshot")[1])
    found = [e.feature for url in index["pages"] for e in page(url.replace(server, pages_from or server)).entities]
    features = {feature["id"]: feature for feature in found}
    assert len(features) == len(found)
    return datetime.fromisoformat(index["createdAt"]).timestamp(), features


def apply(features, entities):
    for entity in entities:
        if entity.operation == "http-equiv=PUT":
            features[entity.feature["id"]] = entity.feature
        else:
            assert entity.operation == "http-equiv=DELETE"
            features.pop(entity.feature["id"], None)
    return features


def keep_copy(server, file):
    copy = sqlite3.connect(file)
    copy.executescript("""
        PRAGMA journal_mode = WAL;
        CREATE TABLE IF NOT EXISTS features (id PRIMARY KEY, json); CREATE TABLE IF NOT EXISTS checkpoint (time, id)""")
    while True:
        with suppress(OSError, HTTPException), copy:  # The server may be away.
            checkpoint = copy.execute("SELECT * FROM checkpoint").fetchone()
            if checkpoint is None:
                since, features = snapshot(server)
                copy.executemany(
                    "INSERT INTO features VALUES (?, ?)", ((k, json.dumps(v)) for k, v in features.items())
                )
                copy.execute("INSERT INTO checkpoint VALUES (?, NULL)", [since])
                continue
            for entity in entities(server, *checkpoint):
                text = json.dumps(entity.feature) if entity.operation == "http-equiv=PUT" else None
                copy.execute("REPLACE INTO features VALUES (?, ?)", (entity.feature["id"], text))
                copy.execute("UPDATE checkpoint SET time = ?, id = ?", (entity.time, entity.id))
        time.sleep(1)


if __name__ == "__main__":
    keep_copy(*sys.argv[1:])
