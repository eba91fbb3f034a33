"""OAUTHBEARER tokens, from an OIDC server or from AWS's signer for MSK. All of a process's clients share one."""

import asyncio
import base64
import json
import logging
import math
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from http.client import HTTPException
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError

from ..errors import StreamAppError, TransientError, UsageError
from ..settings.cluster import Security
from ..text import printable
from .tls import trusting

log = logging.getLogger(__name__)

_TIMEOUT_S = 5.0
_ANSWER_BYTES_MAX = 1024 * 1024
_UNSTATED_LIFE_S = 300.0


class Token(NamedTuple):
    value: str
    expires_at: float  # On the machine's clock, in seconds.


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """Caches a token and renews it half way through its lifetime. If that fails, it is used until it expires."""

    def __init__(self, fetch: Callable[[], Token], extensions: dict[str, str]) -> None:
        self._fetch, self._extensions = fetch, extensions
        self._token, self._renew_at = Token("", 0.0), 0.0
        self._lock = threading.Lock()

    def current(self) -> Token:
        with self._lock:
            if time.time() >= self._renew_at:
                try:
                    self._token = self._fetch()
                except StreamAppError as error:
                    if time.time() >= self._token.expires_at:
                        raise
                    log.warning("%s The last token is used until it expires.", error)
                self._renew_at = (time.time() + self._token.expires_at) / 2
            return self._token

    def for_librdkafka(self, config: str | None) -> tuple[str, float, str, dict[str, str]]:
        """librdkafka's `oauth_cb`, called on its own thread when four fifths of the token's lifetime have passed."""
        return *self.current(), "", self._extensions

    async def token(self) -> str:
        """aiokafka calls this for each connection. A broker ends a connection whose token has expired."""
        try:
            return (await asyncio.to_thread(self.current)).value
        except StreamAppError as error:
            raise KafkaConnectionError(str(error)) from None

    def extensions(self) -> dict[str, str]:
        return self._extensions


@cache
def tokens_of(security: Security) -> Tokens:
    fetch = _from_aws if security.sasl_mechanism == "AWS_MSK_IAM" else _from_oidc
    return Tokens(partial(fetch, security), security.extensions)


def _from_aws(security: Security) -> Token:
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider  # type: ignore[import-untyped]
        from botocore.exceptions import BotoCoreError, ClientError
    except ImportError:
        raise UsageError("MSK's IAM login needs an extra: run `pip install 'stream-app[msk]'`.") from None
    try:
        value, expires_ms = MSKAuthTokenProvider.generate_auth_token(security.aws_region)
    except (AttributeError, ValueError, BotoCoreError, ClientError) as error:
        # The signer fails with an AttributeError when it finds no credentials.
        cause = "none were found" if isinstance(error, AttributeError) else error
        raise TransientError(
            f"There are no AWS credentials for MSK ({cause}): give the process a role, or set AWS_PROFILE."
        ) from None
    return Token(value, expires_ms / 1000)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Refuses redirects, which would send the client secret to another server."""

    def redirect_request(self, *arguments: Any) -> None:
        return None


def _from_oidc(security: Security) -> Token:
    """The client credentials grant (RFC 6749, 4.4). The login goes in a header, as librdkafka sends it."""
    url, secret = str(security.sasl_oauthbearer_token_endpoint_url), security.sasl_oauthbearer_client_secret
    login = f"{security.sasl_oauthbearer_client_id}:{secret.get_secret_value() if secret else ''}".encode()
    form = {"grant_type": "client_credentials", "scope": security.sasl_oauthbearer_scope}
    request = urllib.request.Request(
        url,
        urlencode({name: value for name, value in form.items() if value}).encode(),
        {"Authorization": f"Basic {base64.b64encode(login).decode()}", "Accept": "application/json"},
    )
    https = urllib.request.HTTPSHandler(context=trusting(security.https_ca_location, None))
    server, asked_at = f"The token server {urlsplit(url).hostname}", time.time()
    try:
        with urllib.request.build_opener(https, _NoRedirects).open(request, timeout=_TIMEOUT_S) as response:
            answer = _members(response.read(_ANSWER_BYTES_MAX))
    except urllib.error.HTTPError as error:
        raise _refusal(server, error) from None
    except (OSError, HTTPException) as error:
        raise TransientError(
            f"{server} does not answer ({getattr(error, 'reason', error)}): "
            "check sasl.oauthbearer.token.endpoint.url and https.ca.location in `[kafka]`."
        ) from None
    if not isinstance(value := answer.get("access_token"), str) or not value:
        raise StreamAppError(f"{server} gave no `access_token`: check sasl.oauthbearer.token.endpoint.url.")
    token = Token(value, _expiry(value, answer.get("expires_in"), asked_at))
    if token.expires_at <= time.time():
        raise TransientError(f"{server} gave a token that has expired: check its clock and this machine's.")
    return token


def _refusal(server: str, error: urllib.error.HTTPError) -> StreamAppError:
    if error.code >= 500 or error.code in (408, 429):
        return TransientError(f"{server} answered {error.code}: try again.")
    code = ""
    with suppress(OSError, HTTPException), error:
        code = printable(str(_members(error.read(_ANSWER_BYTES_MAX)).get("error", ""))[:100])
    names = "client.id, client.secret, scope and token.endpoint.url"
    return StreamAppError(
        f"{server} refused the login ({f'{error.code} {code}'.strip()}): check {names} of `kafka.sasl.oauthbearer`."
    )


def _expiry(value: str, life_s: Any, asked_at: float) -> float:
    """When a token expires. `expires_in` is preferred to a JWT's `exp`, which depends on the server's clock."""
    with suppress(TypeError, ValueError):
        if math.isfinite(life_s := float(life_s)):
            return float(asked_at + life_s)
    with suppress(LookupError, TypeError, ValueError):
        return float(_members(base64.urlsafe_b64decode(value.split(".")[1] + "=="))["exp"])
    return asked_at + _UNSTATED_LIFE_S


def _members(text: bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(text), dict):
            return document
    return {}
