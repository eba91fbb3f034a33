"""Scratch files for the resize rows that pass between partitions, one file for each sender and receiver."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import msgspec
from msgspec import Raw

from ...batches import by_size
from ...core.resizing.rows import Addressed, ResizeRow
from ...core.rules import MIB

_BUFFERED_BYTES_MAX = 8 * MIB

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[ResizeRow]).decode


def write_rows(folder: Path, sender: str, receivers: int, rows: Iterable[Addressed]) -> None:
    """A file is a series of MessagePack arrays, each preceded by its length.

    Every receiver gets a file, even an empty one, so that a missing file is an error and never silent loss.
    """
    encoded = ((number, Raw(_encode(row))) for number, row in rows)
    for batch in chain([[]], by_size(encoded, lambda pair: len(pair[1]), _BUFFERED_BYTES_MAX)):
        arrays: list[list[Raw]] = [[] for _ in range(receivers)]
        for number, row in batch:
            arrays[number].append(row)
        for number, array in enumerate(map(_encode, arrays)):
            with (folder / f"{sender}.{number}").open("ab") as file:
                file.writelines([len(array).to_bytes(4), array])


def read_rows(folder: Path, senders: Iterable[str], receiver: int) -> Iterator[ResizeRow]:
    for sender in senders:
        with (folder / f"{sender}.{receiver}").open("rb") as file:
            while length := file.read(4):
                yield from _decode(file.read(int.from_bytes(length)))
