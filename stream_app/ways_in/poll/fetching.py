"""The requests of one poll: each answer is saved whole to a file, or the poll fails.

A feed's key may be in a header, or anywhere in its address but the host. So no message has more than the host.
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
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import aiohttp
from yarl import URL

from ...errors import TransientError, UsageError
from ...http_client import retry_after_s
from ...settings import Settings
from ...text import setting_text, size_text

_REDIRECTS, _REDIRECTS_MAX = (301, 302, 303, 307, 308), 10
_CHUNK = 256 * 1024
_VALIDATORS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}
# The file readers tell other formats by their first bytes.
_SUFFIXES = {"text/csv": ".csv", "text/tab-separated-values": ".tsv"}
_WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<(!doctype html|html|head|body|h1)\b", re.IGNORECASE)


class FetchFailed(TransientError):
    def __init__(self, message: str, retry_after_s: float = 0) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


@dataclass
class Page:
    path: Path
    url: URL  # After any redirects.
    name: str  # Its file's name, by the server or else by the address.
    content_type: str
    charset: str | None
    conditions: dict[str, str]  # The headers that ask whether it has changed.
    next: str | None  # By its Link header.

    def head(self) -> bytes:
        with self.path.open("rb") as file:
            return file.read(1024)


def feed_address(text: str) -> URL:
    with suppress(ValueError):
        if (url := URL(text)).scheme in ("http", "https") and url.host and url.port is not None:
            return url
    raise UsageError("The feed's address is wrong: write it whole, as in https://example.org/fires.json.")


def host_of(url: URL) -> str:
    return url.host_port_subcomponent or ""


class Fetcher:
    def __init__(
        self, session: aiohttp.ClientSession, settings: Settings, url: URL, folder: Path, on_request: Callable[[], None]
    ) -> None:
        self._on_request = on_request
        self._session, self._settings, self._url, self._folder = session, settings, url, folder
        self._headers = {name: value.get_secret_value() for name, value in settings.poll_headers.items()}
        if url.user is not None:
            self._headers.setdefault("Authorization", aiohttp.encode_basic_auth(url.user, url.password or ""))
        self._room, self._pages = int(settings.poll_max_size), 0

    @staticmethod
    def new_session(settings: Settings) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            headers={"User-Agent": f"stream-app/{version('stream-app')}", "Accept-Encoding": "gzip"},
            timeout=aiohttp.ClientTimeout(total=settings.poll_timeout / 1000),
            auto_decompress=False,  # aiohttp does not notice a gzip stream that is cut short.
            trust_env=True,
        )

    async def get(self, url: URL, conditions: dict[str, str] | None = None) -> Page | None:
        """None if the server says that the `conditions` still hold."""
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
            # The error's own text may hold the address.
            raise self.failure(f"gave an answer that is cut short or damaged ({type(error).__name__}).") from None
        raise self.failure(f"redirects more than {_REDIRECTS_MAX} times: check the address.")

    def follow(self, url: URL, link: str) -> URL:
        with suppress(ValueError):
            # A signed address must go back exactly as it came.
            target = url.join(URL(link, encoded=link.isascii() and link.isprintable() and " " not in link))
            if target.scheme in ("http", "https") and target.host and target.port is not None:
                return target
        raise self.failure("links to something that is no HTTP address.")

    def failure(self, what: str, retry_after_s: float = 0) -> FetchFailed:
        return FetchFailed(f"{host_of(self._url)} {what}", retry_after_s)

    def without_secrets(self, text: str) -> str:
        """For a server's own words, which may repeat what it was sent."""
        secrets = [*(word for value in self._headers.values() for word in value.split()), *self._url.query.values()]
        secrets.append(self._url.password or "")
        for secret in sorted((one for one in secrets if len(one) > 5), key=len, reverse=True):
            text = text.replace(secret, "***")
        return text

    def _is_trusted(self, url: URL) -> bool:
        """Whether it gets the headers: it is on the feed's own server, and does not fall back from TLS."""
        own = self._url
        is_upgrade = own.is_default_port() and url.is_default_port() and url.scheme == "https"
        return url.host == own.host and (is_upgrade or (url.scheme, url.port) == (own.scheme, own.port))

    def _refused(self, response: aiohttp.ClientResponse) -> FetchFailed:
        remedies = {401: "check `poll_headers`", 403: "check `poll_headers`", 429: "raise --every"}
        remedy = remedies.get(response.status, "try again later" if response.status >= 500 else "check the address")
        wait_s = retry_after_s(response.headers.get("Retry-After", ""), time.time())
        return self.failure(f"answered with status {response.status}: {remedy}.", wait_s)

    async def _save(self, response: aiohttp.ClientResponse, url: URL) -> Page:
        if (response.content_length or 0) > self._room:
            raise self._too_large()
        if response.headers.get("Content-Encoding", "").lower() not in ("", "identity", "gzip", "x-gzip"):
            raise self.failure("answered in an encoding other than gzip, which was not asked for.")
        name = (response.content_disposition and response.content_disposition.filename) or url.name
        suffix = PurePosixPath(name.lower().removesuffix(".gz")).suffix
        suffix = _SUFFIXES.get(response.content_type, suffix if re.fullmatch(r"\.[a-z]{1,10}", suffix) else "")
        self._pages += 1
        path = self._folder / f"{self._pages}{suffix}"
        with path.open("wb") as file:
            async for chunk in response.content.iter_chunked(_CHUNK):
                self._write(file, chunk)
        conditions = {asks: response.headers[tells] for tells, asks in _VALIDATORS.items() if tells in response.headers}
        link = str(response.links["next"]["url"]) if "next" in response.links else None
        page = Page(path, url, name, response.content_type, response.charset, conditions, link)
        for _ in range(2):  # A gzipped file may be gzipped again for the transfer.
            if page.head().startswith(b"\x1f\x8b"):
                self._unpack(path)
        self._room -= path.stat().st_size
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
        if file.tell() + len(chunk) > self._room:
            raise self._too_large()
        file.write(chunk)

    def _too_large(self) -> FetchFailed:
        return self.failure(f"sends more than {size_text(self._settings.poll_max_size)}: raise `poll_max_size`.")
