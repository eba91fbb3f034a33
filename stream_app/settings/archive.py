"""The settings of the archive."""

import re
from os import PathLike, fspath
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from .kinds import Duration, SettingsGroup, Text, duration_or, setting


def _as_text(path: Any) -> Any:
    return fspath(path) if isinstance(path, PathLike) else path


def _folder_or_bucket(path: str) -> str:
    if re.match(r"\w+://", path) and not re.fullmatch(r"s3://[\w.-]+(/[^?*]*)?", path):
        raise ValueError("name a folder, or write s3://BUCKET/PREFIX")
    return path


class ArchivePath(SettingsGroup):
    archive_path: Annotated[Text, BeforeValidator(_as_text), AfterValidator(_folder_or_bucket)] = setting(
        "archive", "The archive's folder, or s3://BUCKET/PREFIX.", metavar="PATH"
    )


class Archiving(ArchivePath):
    archive_every: Duration = setting(
        "10s", "How often new events are written to the archive.", metavar="DURATION", ge=100, le=3_600_000
    )
    archive_retention: Annotated[int | None, duration_or("forever")] = setting(
        "forever",
        'How far back in event time the archive can be queried, or "forever". Older days are trimmed.',
        metavar="DURATION",
        ge=86_400_000,
    )


class Archive(Archiving):
    archive: bool = setting(False, "Also run the archiver in `serve`.")
