"""Loads a snapshot from `stream-app serve`, applies the feed from there on, and prints the features."""

import json
import os
import re
from datetime import datetime
from email import message_from_bytes
from email.utils import parsedate_to_datetime
from urllib.request import Request, urlopen

server = os.environ.get("SERVER", "http://127.0.0.1:8080")
login = {"Authorization": f"Bearer {os.environ['TOKEN']}"} if "TOKEN" in os.environ else {}


def fetch(url, method="GET"):
    with urlopen(Request(url, headers=login, method=method)) as response:
        links = re.findall(r"<(.+?)>; rel=(\w+)", ",".join(response.headers.get_all("Link", [])))
        return response.headers, {relation: target for target, relation in links}, response.read()


def entities(headers, body):
    page = message_from_bytes(f"Content-Type: {headers['Content-Type']}\r\n\r\n".encode() + body)
    return [(part, json.loads(part.get_payload(decode=True))) for part in page.get_payload()]


def modified(headers):
    return parsedate_to_datetime(headers["Last-Modified"])


index = json.loads(fetch(f"{server}/snapshot")[2])
since = datetime.fromisoformat(index["createdAt"])
features = {}
for url in index["pages"]:
    headers, _, body = fetch(url)
    features |= {feature["id"]: feature for _, feature in entities(headers, body)}

headers, links, _ = fetch(f"{server}/feed", "HEAD")
while modified(headers) >= since:  # No `prev` here means that the feed no longer reaches back: start over.
    headers, links, _ = fetch(links["prev"], "HEAD")
while "next" in links:
    headers, links, body = fetch(links["next"])
    for part, feature in entities(headers, body):
        if modified(part) >= since and part["Operation-Type"] == "http-equiv=DELETE":
            features.pop(feature["id"], None)
        elif modified(part) >= since:
            features[feature["id"]] = feature
print(json.dumps(features))
