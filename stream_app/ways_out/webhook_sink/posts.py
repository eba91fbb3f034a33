"""Posting to the receiver's URL, with the signature that Standard Webhooks (standardwebhooks.com) specifies."""

import base64
import hmac
import time

import aiohttp

from ...http_client import retry_after_s
from .schedule import PostFailure

ANSWER_S = 15.0


def signature(key: bytes, post_id: str, timestamp: str, body: bytes) -> str:
    return "v1," + base64.b64encode(hmac.digest(key, f"{post_id}.{timestamp}.".encode() + body, "sha256")).decode()


class Receiver:
    """All calls must be made in the same event loop."""

    def __init__(self, url: str, key: bytes | None) -> None:
        self._url, self._key = url, key
        self._session: aiohttp.ClientSession | None = None

    async def post(self, post_id: str, body: bytes) -> PostFailure | None:
        if self._session is None:
            self._session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=ANSWER_S), trust_env=True)
        timestamp = str(int(time.time()))
        headers = {"Content-Type": "application/json", "webhook-id": post_id, "webhook-timestamp": timestamp}
        if self._key is not None:
            headers["webhook-signature"] = signature(self._key, post_id, timestamp, body)
        try:
            async with self._session.post(self._url, data=body, headers=headers, allow_redirects=False) as answer:
                status, asked_s = answer.status, retry_after_s(answer.headers.get("Retry-After", ""), time.time())
        except aiohttp.ClientConnectorError as error:
            return PostFailure(f"cannot be reached ({error.os_error})", has_connected=False)
        # Their messages may contain the URL, which may be a secret.
        except (aiohttp.ClientError, TimeoutError) as error:
            return PostFailure(f"gave no answer ({type(error).__name__})")
        return None if 200 <= status < 300 else PostFailure(f"answered {status}", status, asked_s)

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()
