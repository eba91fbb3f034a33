"""The HTTP requests of one poll. Each response is saved completely to a file, or else the poll fails.

A feed's API key may be in a header or in any part of its URL but the host, so messages show only the host.
"""

import gzip
import os
import re
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import aiohttp
from yarl import URL

from ...core.version import VERSION
from ...errors import TransientError, UsageError
from ...http_client import retry_after_s
from ...settings import Settings
from ...text import setting_text, size_text

_REDIRECTS, _REDIRECTS_MAX = (301, 302, 303, 307, 308), 10
_CHUNK = 256 * 1024
# Each response header that identifies a version, with the request header that asks whether it is still current.
_VALIDATORS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}
# The file readers detect all other formats from their first bytes.
_SUFFIXES = {"text/csv": ".csv", "text/tab-separated-values": ".tsv"}
_WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<(!doctype html|html|head|body|h1)\b", re.IGNORECASE)


class FetchFailed(TransientError):
    def __init__(self, message: str, retry_after_s: float = 0) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s
        self.is_bad_request = False  # Whether the server refused the query itself, so that another query may work.


@dataclass
class FetchedPage:
    path: Path
    url: URL  # After any redirects.
    name: str  # The file name from Content-Disposition, or else from the URL.
    charset: str | None
    conditions: dict[str, str]  # The headers for a conditional request of the same page.
    next: str | None  # The next page's URL from the Link header.
    crs: str | None  # The URI in the Content-Crs header.

    def head(self) -> bytes:
        with self.path.open("rb") as file:
            return file.read(1024)

    def is_json_object(self) -> bool:
        return self.head().lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")


def feed_address(text: str) -> URL:
    with suppress(ValueError):
        if _is_http(url := URL(text)):
            return url
    raise UsageError("The feed's address is wrong: write it whole, as in https://example.org/fires.json.")


def _is_http(url: URL) -> bool:
    return url.scheme in ("http", "https") and bool(url.host) and url.port is not None


def host_of(url: URL) -> str:
    return url.host_port_subcomponent or ""


class PageFetcher:
    def __init__(
        self, session: aiohttp.ClientSession, settings: Settings, url: URL, folder: Path, on_request: Callable[[], None]
    ) -> None:
        self._on_request = on_request
        self._session, self._settings, self._url, self._folder = session, settings, url, folder
        self._headers = {name: value.get_secret_value() for name, value in settings.poll_headers.items()}
        if url.user is not None:
            self._headers.setdefault("Authorization", aiohttp.encode_basic_auth(url.user, url.password or ""))
        self._bytes_left, self._pages = int(settings.poll_max_size), 0

    @staticmethod
    def new_session(settings: Settings) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            headers={"User-Agent": f"stream-app/{VERSION}", "Accept-Encoding": "gzip"},
            timeout=aiohttp.ClientTimeout(total=settings.poll_timeout / 1000),
            auto_decompress=False,  # aiohttp does not notice a truncated gzip stream.
            trust_env=True,
        )

    async def get(self, url: URL, conditions: dict[str, str] | None = None) -> FetchedPage | None:
        """Fetch one page and follow redirects. Returns None for a 304 response to the `conditions` headers."""
        try:
            for _ in range(_REDIRECTS_MAX):
                self._on_request()
                headers = (self._headers if self._is_trusted(url) else {}) | (conditions or {})
                async with self._session.get(url.with_user(None), headers=headers, allow_redirects=False) as response:
                    if response.status in _REDIRECTS and "Location" in response.headers:
                        url = self.follow(url, response.headers["Location"])
                    elif response.status == HTTPStatus.NOT_MODIFIED and conditions:
                        return None
                    elif response.status in (HTTPStatus.OK, HTTPStatus.NON_AUTHORITATIVE_INFORMATION):
                        return await self._save(response, url)
                    else:
                        raise self._refused(response)
        except TimeoutError:
            limit = setting_text(self._settings.poll_timeout)
            raise self.failure(f"gave no whole answer within {limit}: check it, or raise `poll_timeout`.") from None
        except aiohttp.ClientConnectorCertificateError:
            raise self.failure("has a certificate that is not trusted: name its CA's file in SSL_CERT_FILE.") from None
        except aiohttp.ClientConnectorError as error:
            cause = error.os_error
            why = os.strerror(cause.errno or 0) if isinstance(cause, ConnectionError) else cause.strerror
            raise self.failure(f"cannot be reached ({why}): check the address and the network.") from None
        except (aiohttp.ClientError, ValueError, EOFError, zlib.error, gzip.BadGzipFile) as error:
            # The error's text may contain the URL, so only its type is shown.
            raise self.failure(f"gave an answer that is cut short or damaged ({type(error).__name__}).") from None
        raise self.failure(f"redirects more than {_REDIRECTS_MAX} times: check the address.")

    def follow(self, url: URL, link: str) -> URL:
        with suppress(ValueError):
            # A signed URL must be sent back exactly as it came, without being encoded again.
            target = url.join(URL(link, encoded=link.isascii() and link.isprintable() and " " not in link))
            if _is_http(target):
                return target
        raise self.failure("links to something that is not an HTTP address.")

    def failure(self, what: str, retry_after_s: float = 0) -> FetchFailed:
        return FetchFailed(f"{host_of(self._url)} {what}", retry_after_s)

    def without_secrets(self, text: str) -> str:
        """Mask the feed's credentials in a server's error message, which may echo the request."""
        secrets = [*(word for value in self._headers.values() for word in value.split()), *self._url.query.values()]
        secrets.append(self._url.password or "")
        for secret in sorted((one for one in secrets if len(one) > 5), key=len, reverse=True):
            text = text.replace(secret, "***")
        return text

    def _is_trusted(self, url: URL) -> bool:
        """Whether the URL may receive `poll_headers`: it has the feed's own origin, or upgrades that to HTTPS."""
        own = self._url
        is_upgrade = own.is_default_port() and url.is_default_port() and url.scheme == "https"
        return url.host == own.host and (is_upgrade or (url.scheme, url.port) == (own.scheme, own.port))

    def _refused(self, response: aiohttp.ClientResponse) -> FetchFailed:
        remedies = {401: "check `poll_headers`", 403: "check `poll_headers`", 429: "raise --every"}
        remedy = remedies.get(response.status, "try again later" if response.status >= 500 else "check the address")
        wait_s = retry_after_s(response.headers.get("Retry-After", ""), time.time())
        failure = self.failure(f"answered with status {response.status}: {remedy}.", wait_s)
        failure.is_bad_request = response.status == HTTPStatus.BAD_REQUEST
        return failure

    async def _save(self, response: aiohttp.ClientResponse, url: URL) -> FetchedPage:
        if (response.content_length or 0) > self._bytes_left:
            raise self._too_large()
        if response.headers.get("Content-Encoding", "").lower() not in ("", "identity", "gzip", "x-gzip"):
            raise self.failure("answered in an encoding other than gzip, which was not asked for.")
        name = (response.content_disposition and response.content_disposition.filename) or url.name
        suffix = PurePosixPath(name.lower().removesuffix(".gz")).suffix
        suffix = _SUFFIXES.get(response.content_type, suffix if re.fullmatch(r"\.[a-z]{1,10}", suffix) else "")
        suffix = ".pb" if "protobuf" in response.content_type else suffix
        self._pages += 1
        path = self._folder / f"{self._pages}{suffix}"
        with path.open("wb") as file:
            async for chunk in response.content.iter_chunked(_CHUNK):
                self._write(file, chunk)
        conditions = {ask: response.headers[given] for given, ask in _VALIDATORS.items() if given in response.headers}
        link = str(response.links["next"]["url"]) if "next" in response.links else None
        crs = response.headers.get("Content-Crs", "").strip("<> ") or None
        page = FetchedPage(path, url, name, response.charset, conditions, link, crs)
        for _ in range(2):  # A gzipped file may be gzipped again for the transfer.
            if page.head().startswith(b"\x1f\x8b"):
                self._unpack(path)
        self._bytes_left -= path.stat().st_size
        if _WEB_PAGE.match(page.head()):
            raise self.failure("answered with a web page: give the address of the data itself, and any `poll_headers`.")
        return page

    def _unpack(self, path: Path) -> None:
        packed = path.rename(self._folder / "packed")
        with gzip.open(packed) as source, path.open("wb") as file:
            while chunk := source.read(_CHUNK):
                self._write(file, chunk)
        packed.unlink()

    def _write(self, file: BinaryIO, chunk: bytes) -> None:
        if file.tell() + len(chunk) > self._bytes_left:
            raise self._too_large()
        file.write(chunk)

    def _too_large(self) -> FetchFailed:
        return self.failure(f"sends more than {size_text(self._settings.poll_max_size)}: raise `poll_max_size`.")
