"""Storage in an S3 bucket. The endpoint and the credentials come from AWS's own variables and files."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import s3fs
from aiohttp import ClientError as HttpError
from botocore.exceptions import BotoCoreError, ClientError
from s3fs.utils import FileExpired

from ...errors import StreamAppError, TransientError
from .errors import WriteConflict

_CONFLICTS = ("PreconditionFailed", "ConditionalRequestConflict")


class Bucket:
    def __init__(self, location: str) -> None:
        self.location = location.rstrip("/")
        self._root = self.location.removeprefix("s3://")
        # Only botocore retries a 500 or a 503, and only s3fs retries a truncated body. Their attempts multiply, so s3fs
        # gets two: with its default of five, a server that is down would take minutes to report.
        config = {"retries": {"mode": "standard", "total_max_attempts": 4}}
        self._files = s3fs.S3FileSystem(use_listings_cache=False, skip_instance_cache=True, config_kwargs=config)
        self._files.retries = 2

    @contextmanager
    def open(self, name: str) -> Iterator[tuple[BinaryIO, str]]:
        with self._explained(name), self._files.open(f"{self._root}/{name}", cache_type="none") as file:
            yield file, file.details["ETag"]

    def replace(self, name: str, content: bytes | None, version: str | None) -> str | None:
        bucket, _, key = f"{self._root}/{name}".partition("/")
        request = {"Bucket": bucket, "Key": key} | ({"IfNoneMatch": "*"} if version is None else {"IfMatch": version})
        try:
            with self._explained(name):
                if content is None:
                    self._files.call_s3("delete_object", **request)
                    return None
                return str(self._files.call_s3("put_object", Body=content, **request)["ETag"])
        except FileNotFoundError:
            if version is not None:
                raise WriteConflict(f"{self.location}/{name}") from None
            raise self._no_bucket() from None

    def names(self, folder: str) -> list[str]:
        try:
            with self._explained(folder):
                paths = self._files.find(f"{self._root}/{folder}")
        except FileNotFoundError:
            raise self._no_bucket() from None
        return sorted(path.removeprefix(f"{self._root}/") for path in paths)

    def _no_bucket(self) -> StreamAppError:
        return StreamAppError(
            f"There is no bucket {self._root.partition('/')[0]}: make it, or correct {self.location}."
        )

    @contextmanager
    def _explained(self, name: str) -> Iterator[None]:
        path = f"{self.location}/{name}"
        try:
            yield
        except FileNotFoundError:
            raise
        except (OSError, BotoCoreError, ClientError, HttpError) as error:
            cause = error.__cause__
            code = cause.response["Error"].get("Code") if isinstance(cause, ClientError) else None
            if isinstance(error, FileExpired) or code in _CONFLICTS:
                raise WriteConflict(path) from None
            raise TransientError(
                f"The object store failed on {path} ({str(error).rstrip('.') or type(error).__name__}): "
                "check that it is up, and check AWS_ENDPOINT_URL and the login."
            ) from None
