"""Posts to a receiver's URL, signed as Standard Webhooks (standardwebhooks.com) lays down."""

import asyncio
import base64
import hmac
import time
from collections.abc import Iterator
from dataclasses import dataclass

import aiohttp

from ..http_client import retry_after_s
from .revision import Revision

_CONNECTIONS = 16
_ANSWER_S = 15.0
# No post begins this long after its round did, so that the caller can store its position and stay in its group.
_ROUND_S = 5.0
LONGEST_ROUND_S = _ROUND_S + _ANSWER_S
# These answers blame the record. One that gets them this often is given up, or it would hold back all the rest.
_REFUSALS, _REFUSALS_MAX = (400, 413, 422), 5


@dataclass
class Post:
    id: str
    record: Revision
    is_delivered: bool = False
    failure: str | None = None  # Of its last try.
    refusals: int = 0

    @property
    def is_refused(self) -> bool:
        return self.refusals >= _REFUSALS_MAX


def signature(key: bytes, post_id: str, timestamp: str, body: bytes) -> str:
    return "v1," + base64.b64encode(hmac.digest(key, f"{post_id}.{timestamp}.".encode() + body, "sha256")).decode()


class Receiver:
    """Make and use it within one event loop."""

    def __init__(self, url: str, key: bytes | None) -> None:
        self._url, self._key = url, key
        self._session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_ANSWER_S), trust_env=True)
        self.asked_wait_s = 0.0  # By a Retry-After in the last round.

    async def post_round(self, posts: list[Post]) -> None:
        """Several features at a time, and each feature's posts in their order, up to the first that fails."""
        by_feature: dict[str, list[Post]] = {}
        for post in posts:
            post.failure = None
            by_feature.setdefault(post.record.id, []).append(post)
        self.asked_wait_s = 0.0
        features, deadline = iter(by_feature.values()), time.monotonic() + _ROUND_S
        await asyncio.gather(*(self._post_features(features, deadline) for _ in range(_CONNECTIONS)))

    async def close(self) -> None:
        await self._session.close()

    async def _post_features(self, features: Iterator[list[Post]], deadline: float) -> None:
        for posts in features:
            for post in posts:
                if time.monotonic() > deadline or self.asked_wait_s:
                    return
                await self._post(post)
                if not post.is_delivered:
                    break
            # A receiver that is down gets one post for each connection in a round, and not one for each feature.
            if post.failure is not None and not post.refusals:
                return

    async def _post(self, post: Post) -> None:
        body, timestamp = post.record.json, str(int(time.time()))
        headers = {"Content-Type": "application/json", "webhook-id": post.id, "webhook-timestamp": timestamp}
        if self._key is not None:
            headers["webhook-signature"] = signature(self._key, post.id, timestamp, body)
        try:
            async with self._session.post(self._url, data=body, headers=headers, allow_redirects=False) as answer:
                status, asked_s = answer.status, retry_after_s(answer.headers.get("Retry-After", ""), time.time())
        except aiohttp.ClientConnectorError as error:
            post.failure = f"cannot be reached ({error.os_error})"
        except (aiohttp.ClientError, TimeoutError) as error:  # Their own text may hold the URL, which may be a secret.
            post.failure = f"gave no answer ({type(error).__name__})"
        else:
            post.is_delivered = 200 <= status < 300
            if not post.is_delivered:
                post.failure, self.asked_wait_s = f"answered {status}", max(self.asked_wait_s, asked_s)
                post.refusals = post.refusals + 1 if status in _REFUSALS else 0
